"""Which steps of a graph belong to which module. A graph does not record that, but its parameters tell."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from ..core import NodeView, Tensor
from ..nn.module import Module, stored_tensors


@dataclass
class ModuleCall:
    name: str
    steps: list[NodeView]  # in backward order
    inputs: list[tuple[NodeView, int]]  # where its steps read something other than its own parameters


def module_calls(
    order: list[NodeView], roots: Collection[NodeView], model: Module, depth: int
) -> dict[NodeView, ModuleCall]:
    """The calls of the modules that lie `depth` levels down, each by its last step."""
    owners = _owners(model, depth)
    # A layer such as `layer_norm` counts as one step, as its first ops come before any parameter.
    layers = {node: node.order(since=node.layer) for node in order if node.layer}
    hidden = {step for steps in layers.values() for step in steps[1:]}
    steps = [node for node in reversed(order) if node.op and node not in hidden]
    sources = {step: [*filter(None, (step.layer or step).parents)] for step in steps}
    owner = {p: owners[p.tensor] for step in steps for p in sources[step] if p.tensor in owners}
    users: dict[NodeView, list[NodeView]] = defaultdict(list)
    for step in steps:
        for source in sources[step]:
            users[source].append(step)
    place = {step: i for i, step in enumerate(steps)}

    def extent(name: str, anchors: list[NodeView]) -> list[NodeView]:
        """The steps from the anchors to the first that all their results pass through, if there is one."""
        reached, waiting = [], set(anchors)
        for i in range(place[anchors[0]], len(steps)):
            if (step := steps[i]) in waiting:
                if step in taken or any(owner.get(source, name) != name for source in sources[step]):
                    break
                reached.append(step)
                waiting.remove(step)
                if not waiting:
                    return reached
                if step in roots:
                    break
                waiting.update(users[step])
        return []

    calls, taken = {}, set[NodeView]()
    for name, anchors in _uses(steps, sources, owner):
        if inside := extent(name, anchors):
            taken.update(inside)
            inputs: dict[object, tuple[NodeView, int]] = {}
            for step in inside:
                call = step.layer or step
                for position, parent in enumerate(call.parents):
                    if parent and parent not in inside and parent not in owner:
                        inputs[parent] = call, position
                    elif not parent and step in anchors:  # a plain array that meets a parameter
                        inputs[call, position] = call, position
            every = [part for step in reversed(inside) for part in layers.get(step, [step])]
            calls[inside[-1]] = ModuleCall(name, every, [*inputs.values()])
    return calls


def _owners(model: Module, depth: int) -> dict[Tensor | None, str]:
    """Each parameter's module. One that modules share, or that lies beside them, has none."""
    pairs = {(".".join(name.split(".")[:-1][:depth]), p) for name, p in stored_tensors(model).items()}
    counts = Counter(parameter for _, parameter in pairs)
    containers = {
        name.rsplit(".", levels)[0] for name, _ in pairs for levels in range(1, name.count(".") + 1)
    }
    return {p: name for name, p in pairs if name and name not in containers and counts[p] == 1}


def _uses(
    steps: list[NodeView], sources: dict[NodeView, list[NodeView]], owner: dict[NodeView, str]
) -> Iterator[tuple[str, list[NodeView]]]:
    """For each call, the steps that read the module's parameters. Reading one again starts another call."""
    anchors: dict[str, list[NodeView]] = defaultdict(list)
    for step in steps:
        for name in dict.fromkeys(owner[source] for source in sources[step] if source in owner):
            read = {source for anchor in anchors[name] for source in sources[anchor] if source in owner}
            if read.intersection(sources[step]):
                yield name, anchors.pop(name)
            anchors[name].append(step)
    yield from anchors.items()
