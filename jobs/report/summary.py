"""The answers on the report's first screen, in plain words. The terminal prints the same."""

import shlex

from jobs.evaluation.automation import PrecisionGuarantee
from jobs.evaluation.recommendation import is_cheaper
from jobs.report.formatting import format_interval, format_percent, format_rate, format_share
from jobs.report.results import MethodResult, Results
from jobs.tasks.metrics import METRIC_NAMES

_DEFAULT_PRECISION = 0.97
_MIN_ACCEPTED_SHARE = 0.1
_MIN_REPORTED_MISS_RATE = 0.15
_LARGE_WORK_RATIO = 10
_MIN_GAIN_POINTS = 1.0
_DEFINITIONS = {
    "macro_f1": "the mean over classes of F1, which is high only if few of a class's texts are missed and few others "
    "are taken for it",
    "f1": "high only if few of the positive class's texts are missed and few others are taken for it",
    "micro_f1": "F1 over all labels of all texts, so that frequent labels count more",
    "exact_match": "the share of the texts that get all their labels and no other",
    "balanced_accuracy": "the mean over classes of the share of a class's texts that are found",
}


def compose_answers(results: Results, directory: str) -> dict[str, str]:
    """Return the answers by question, omitting those that this run cannot answer."""
    answers = {"Update": _describe_update(results), "How good": _describe_quality(results)}
    if is_usable(results):
        answers |= {"Cost": _describe_cost(results), "Automation": _describe_automation(results)}
    answers |= {"More labels": _describe_learning_curve(results), "Next": _describe_next_step(results, directory)}
    return {question: answer for question, answer in answers.items() if answer}


def build_glossary(results: Results) -> dict[str, str]:
    """Return a definition of each name in the results. A model is explained once for all its poolings."""
    terms = {method.model_name: method.summary for method in results.methods.values()}
    if results.metric in _DEFINITIONS:
        terms[METRIC_NAMES[results.metric]] = _DEFINITIONS[results.metric]
    if results.data.label_separator:
        terms |= {METRIC_NAMES[key]: _DEFINITIONS[key] for key in ("micro_f1", "exact_match")}
    return terms


def is_usable(results: Results) -> bool:
    """Whether there is a method whose labels might be relied on."""
    return results.recommendation is not None and results.recommendation.reason not in ("weak", "no-signal")


def _list_informative_guarantees(results: Results) -> list[PrecisionGuarantee]:
    """Return those above the majority class's precision: from the default precision down, then above it."""
    baseline = results.floor["training_share"]
    guarantees = [each for each in results.recommended_method.automation.promises if each.min_precision > baseline]
    return sorted(guarantees, key=lambda each: each.min_precision > _DEFAULT_PRECISION)


def select_headline_guarantee(results: Results) -> PrecisionGuarantee | None:
    return next((each for each in _list_informative_guarantees(results) if each.share >= _MIN_ACCEPTED_SHARE), None)


def _describe_update(results: Results) -> str:
    if not (update := results.update):
        return ""
    changes = f"Rows added: {update.added:,}, removed: {update.removed:,}, relabelled: {update.relabelled:,}."
    if update.before is None or update.after is None:
        return f"Inconclusive: no test row of the previous data is left to compare on. {changes}"
    low, high = (f"{100 * bound:+z.1f}" for bound in update.interval)
    return (
        f"{update.outcome.title()}: on the {update.test_rows:,} test rows that both versions have, "
        f"{METRIC_NAMES[results.metric]} went from {update.before:.1%} ({update.previous_method}) to "
        f"{update.after:.1%} ({100 * update.difference:+z.1f} points; 95% interval {low} to {high}). {changes}"
    )


def _describe_quality(results: Results) -> str:
    method, data = results.recommended_method, results.data
    test = method.test
    sentence = (
        f"{method.name} labels {test['accuracy']:.1%} of {data.headline_row_count:,} test texts correctly "
        f"(95% interval {format_interval(method.intervals['accuracy'])}); always answering "
        f"“{results.floor['class']}” gets {results.floor['accuracy']:.1%}."
    )
    if data.label_separator:
        sentence = (
            f"{method.name} gives {test['exact_match']:.1%} of {data.headline_row_count:,} test texts exactly their "
            f"labels (95% interval {format_interval(method.intervals['exact_match'])})."
            f" Its micro F1 is {test['micro_f1']:.1%}."
        )
    rows = 0 if data.positive_class is None else method.per_class.rows[data.classes.index(data.positive_class)]
    if rows:
        sentence += f" It finds {format_share(test['recall'])} of the “{data.positive_class}” texts ({rows:,} in all)"
        sentence += (
            f", and {format_share(test['precision'])} of those that it calls so are right." if test["recall"] else "."
        )
    if results.metric != "accuracy":
        sentence += f" Its {METRIC_NAMES[results.metric]} on the test texts is {test[results.metric]:.1%}."
    if test[results.metric] <= results.floor[results.metric]:
        sentence += f" By {METRIC_NAMES[results.metric]}, that is no better than always giving the same answer."
    if data.test_texts_in_training:
        scores = results.recommended_method.all_test_rows
        sentence += (
            f" These scores exclude {data.test_texts_in_training:,} copies of training texts. Over all "
            f"{data.rows['test']:,} test texts, its {METRIC_NAMES[results.headline_metrics[0]]} is "
            f"{scores['accuracy']:.1%}"
        )
        if results.metric != "accuracy":
            sentence += f" and its {METRIC_NAMES[results.metric]} {scores[results.metric]:.1%}"
        sentence += "."
    if results.settings.refit:
        sentence += " These scores are of a fit without the test texts. The saved classifier has learned from them too."
    return sentence


def _describe_cost(results: Results) -> str:
    recommended, leader, metric = results.recommended_method, results.leading_method, results.metric
    if not recommended.has_known_cost:
        return "Its cost is unknown, because it needs vectors that are computed elsewhere."
    if recommended is not leader and leader.has_known_cost:
        return f"Against {leader.name}, {recommended.name} {_describe_tradeoff(recommended, leader, metric)}."
    cheaper = [method for method in results.methods.values() if is_cheaper(method.work, recommended.work)]
    if cheap := [method for method in cheaper if method.work * _LARGE_WORK_RATIO < recommended.work]:
        return f"The best cheap method, {cheap[0].name}, {_describe_tradeoff(cheap[0], recommended, metric)}."
    if cheaper:
        return f"The best cheaper method, {cheaper[0].name}, {_describe_tradeoff(cheaper[0], recommended, metric)}."
    return f"It labels about {format_rate(recommended.texts_per_second)} texts a second on one worker."


def _describe_tradeoff(cheap: MethodResult, expensive: MethodResult, metric: str) -> str:
    """Return the score that `cheap` loses, and the time that it saves."""
    # Rounded as the tables show them.
    points = float(format_percent(expensive.test[metric])) - float(format_percent(cheap.test[metric]))
    loss = f"{'loses' if points >= 0 else 'gains'} {abs(points):.1f} points of {METRIC_NAMES[metric]} on the test texts"
    if points and cheap.versus_leader and cheap.versus_leader.p_corrected > 0.05:
        loss += ", which may be chance"
    if is_cheaper(expensive.texts_per_second, cheap.texts_per_second):
        saving = (
            f"ran {format_rate(cheap.texts_per_second / expensive.texts_per_second)} times as fast "
            f"({format_rate(cheap.texts_per_second)} texts a second against {format_rate(expensive.texts_per_second)})"
        )
    else:  # a few texts are too few to time, and a GPU hides work
        share = format_share(cheap.work / expensive.work)
        saving = f"needs an estimated {share} of the work, but ran little or no faster here"
    return f"{loss}, and {saving}"


def _describe_automation(results: Results) -> str:
    if not (informative := _list_informative_guarantees(results)):
        return (
            f"A guaranteed precision says little here, because always answering “{results.floor['class']}” meets it. "
            "Judge by how many texts of the rare classes are found."
        )
    if not (guarantee := select_headline_guarantee(results)) or not guarantee.interval:
        lowest, rows = min(each.min_precision for each in informative), results.data.rows["validation"]
        return (
            f"From {rows:,} validation rows, not even a precision of {lowest:.0%} can be guaranteed for a tenth of the "
            "texts. Have people check the predictions."
        )
    target = f"{guarantee.min_precision:.0%}"
    action = "apply about {} of its labels" if results.data.label_separator else "label about {} of the texts"
    sentence = (
        f"{results.recommended_method.name} can {action.format(format_share(guarantee.share))} on its own, "
        f"at least {target} of them correctly (with 95% confidence; {guarantee.precision:.1%} in the test). "
        "The guarantee covers only texts like the training ones."
    )
    if guarantee.contradicted:
        return (
            f"The test rows contradict the {target} precision that the validation rows guarantee: of the "
            f"{format_share(guarantee.share)} of the test predictions that were accepted, only "
            f"{guarantee.precision:.1%} were right. The guarantee covers only texts like the training ones, and the "
            "test texts seem to differ. Have people check the predictions."
        )
    min_miss_rate = max(3 * (1 - guarantee.min_precision), _MIN_REPORTED_MISS_RATE)
    if guarantee.weakest_class is not None and guarantee.weakest_class_missed > min_miss_rate:
        sentence += (
            f" It does not hold for each class: {format_share(guarantee.weakest_class_missed)} of the "
            f"“{results.data.labels[guarantee.weakest_class]}” test texts were accepted under a wrong label."
        )
    return sentence


def _describe_learning_curve(results: Results) -> str:
    if len(curve := results.recommended_method.learning_curve) < 2:
        return ""
    (fewer, before), (more, after) = curve[-2:]
    points = round(100 * (after - before), 1)
    metric = METRIC_NAMES[results.metric]
    change = f"in validation, going from {fewer:,} to {more:,} training rows moved {metric} by {points:+z.1f} points"
    low, high = results.recommended_method.validation_interval
    noise = 100 * (high - low) / 2
    if points >= max(noise, _MIN_GAIN_POINTS):
        return f"Likely to help: {change}. The next doubling usually gains less. Select texts with embedpool suggest."
    if max(points, 0) + noise < 2 * _MIN_GAIN_POINTS and is_usable(results):
        return f"Unlikely to help much: {change}."
    return f"Unclear: {change}, and that score is itself uncertain by {noise:.1f} points."


def _describe_next_step(results: Results, directory: str) -> str:
    assert results.recommendation
    if results.recommendation.reason == "no-signal":
        return "Check that the right columns were read, and that a person could tell the labels from the texts."
    guarantee = select_headline_guarantee(results) if is_usable(results) else None
    command = f"embedpool predict {shlex.quote(directory)} NEW.csv --out labelled.csv"
    if guarantee and not guarantee.contradicted:  # no other target is offered, as the test labels would have chosen it
        command += f" --min-precision {guarantee.min_precision:g}"
    check = "Have someone check the first rows of suspect-labels.csv for wrong labels; compare --add takes it back. "
    return f"{check if results.suspect_labels else ''}Label new texts with: {command}"
