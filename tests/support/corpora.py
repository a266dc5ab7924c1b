"""Small synthetic corpora with separable classes."""

import csv

import numpy as np

FILLER = "the a of and to it was is this that with for on my we they after before again still very quite".split()  # noqa: SIM905
TOPICS = {
    "billing": "invoice refund charged payment receipt price card subscription",
    "delivery": "parcel courier late tracking address shipped warehouse lost",
    "account": "password login locked email profile username reset verify",
    "hardware": "screen battery broken cable overheats keyboard noise cracked",
}


def generate_tickets(count, classes=("billing", "delivery"), seed=0, shares=None):
    """Return texts and labels. Some topic words come from another topic, so that no method is always correct."""
    random = np.random.default_rng(seed)
    labels = random.choice(classes, count, p=shares).tolist()

    def sample_topic_word(label):
        topic = label if random.random() < 0.65 else random.choice(classes)
        return random.choice(
            TOPICS[topic].split() if topic in TOPICS else [f"w{classes.index(topic)}x{n}" for n in range(4)]
        )

    def generate_text(label):
        words = [
            sample_topic_word(label) if random.random() < 0.3 else random.choice(FILLER)
            for _ in range(random.integers(8, 25))
        ]
        return " ".join(words).capitalize() + random.choice([".", "!", ", thanks."])

    return [generate_text(label) for label in labels], labels


def generate_tagged_tickets(count, seed=0):
    """Return texts and lists of labels. Each topic applies independently, so some texts have none."""
    random, texts, labels = np.random.default_rng(seed), [], []
    for row in random.random((count, len(TOPICS))) < [0.45, 0.35, 0.2, 0.1]:
        labels.append(topics := [topic for topic, applies in zip(TOPICS, row, strict=True) if applies])
        mentioned = [*topics * 2, *random.choice(list(TOPICS), random.integers(2))]
        words = [*(random.choice(TOPICS[topic].split()) for topic in mentioned), *random.choice(FILLER, 10)]
        texts.append(" ".join(random.permutation(words)))
    return texts, labels


def write_csv(path, **columns):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([list(columns), *zip(*columns.values(), strict=True)])
    return path
