"""Resource requests, actor pools and nodes."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

LAUNCHER_CONFIG = "~/ray_bootstrap_config.yaml"
"""Where Ray's cluster launcher leaves its configuration on the head, with each node type's resources filled in."""


@dataclass(frozen=True)
class ResourceRequest:
    """The resources of one task or actor."""

    cpus: int = 1
    gpus: float = 0
    memory: int = 0
    own_process: bool = False
    """For the neural runtimes, which fix their threads at the start and never release memory."""
    device: str = "auto"
    """With "cpu", a GPU is reserved but not used."""
    threads: int = 0
    """For a neural model, if they differ from `cpus`."""

    @property
    def uses_gpu(self) -> bool:
        return bool(self.gpus) and self.device != "cpu"

    def get_ray_options(self) -> dict[str, Any]:
        return {"num_cpus": self.cpus, "num_gpus": self.gpus} | ({"memory": self.memory} if self.memory else {})


@dataclass(frozen=True)
class ActorPool:
    needs: ResourceRequest
    actors: int
    grows: bool = False
    """Whether more actors start on nodes that join later."""

    @property
    def tasks_per_actor(self) -> int:
        """A GPU actor reads, tokenizes and writes one batch while its device computes another."""
        return 2 if self.needs.gpus else 1


@dataclass(frozen=True)
class Node:
    cpus: int
    gpus: int
    memory: int
    id: str = ""
    """Empty for a node that the autoscaler has yet to launch."""
    address: str = ""

    @classmethod
    def from_resources(cls, resources: dict[str, float], id: str = "", address: str = "") -> "Node":
        cpus, gpus, memory = (int(resources.get(name, 0)) for name in ("CPU", "GPU", "memory"))
        return cls(cpus, gpus, memory, id, address)

    @property
    def name(self) -> str:
        return f"{self.address} ({self.id[-6:]})"


def list_launchable_nodes(running: list[Node]) -> list[Node]:
    """Return the nodes that the cluster launcher's autoscaler can still add. Ray has no API for this."""
    import yaml

    file = Path(LAUNCHER_CONFIG).expanduser()
    config = yaml.safe_load(file.read_bytes()) if file.exists() else {}
    running_counts, nodes = Counter((node.cpus, node.gpus) for node in running), list[Node]()
    for name, node_type in config.get("available_node_types", {}).items():
        node = Node.from_resources(node_type.get("resources", {}))
        allowed = node_type.get("max_workers", config.get("max_workers", 0)) + (name == config.get("head_node_type"))
        present = min(allowed, running_counts[node.cpus, node.gpus])
        running_counts[node.cpus, node.gpus] -= present
        nodes += [node] * (allowed - present)
    return nodes
