"""Merge a sum with the product that feeds it, where both are in one region."""

from collections import Counter

from ccvnn import primitives as p
from ccvnn.compiler.layout import base_of
from ccvnn.compiler.regions import Group
from ccvnn.compiler.tasks import Task
from ccvnn.graph import Graph, Node

# What a sum becomes, by its op and the position of the product in it.
MULTIPLY_ADDS = {
    (p.plus, 0): p.product_plus,
    (p.plus, 1): p.product_plus,
    (p.minus, 0): p.product_minus,
    (p.minus, 1): p.minus_product,
}


def merge_products(groups: list[Group], graph: Graph) -> list[Group]:
    """Give matrix products their addends, and turn the sums in derivatives into multiply-adds."""
    operands = [x.node for group in groups for task in group.tasks for x in task.operands]
    readers = Counter(map(base_of, [*operands, *graph.outputs]))
    for group in groups:
        private: dict[Node, Task] = {}
        absorbed = set()
        for task in group.tasks:
            if task.form == "map" and task.node.dtype.char in "fd":
                absorbed.add(_add_to_matmul(task, private) or _multiply_add(task, private))
            if readers[task.node] == 1:
                private[task.node] = task
        group.tasks = [task for task in group.tasks if task not in absorbed]
    return groups


def _terms(task: Task, private: dict[Node, Task]) -> list[tuple[int, Task]]:
    """Return the full-sized operands that only this task reads, latest first."""
    terms = [(i, private[x.node]) for i, x in enumerate(task.operands) if x.node in private]
    terms = [(i, term) for i, term in terms if term.node.shape == task.node.shape]
    return sorted(terms, key=lambda term: -term[1].node.serial)


def _add_to_matmul(task: Task, private: dict[Node, Task]) -> Task | None:
    """The kernel adds last, so this rounds as the user wrote it."""
    for i, term in _terms(task, private) if task.op is p.add else ():
        if term.node.op is p.contract and 0 not in term.extents:  # an empty sum runs no kernel
            task.operands = [*term.operands, task.operands[1 - i]]
            task.form, task.op, task.extents = term.form, term.op, term.extents
            task.cycles, task.innermost = term.cycles, term.innermost
            return term
    return None


def _multiply_add(task: Task, private: dict[Node, Task]) -> Task | None:
    for i, term in _terms(task, private) if task.node.op in (p.plus, p.minus) else ():
        if term.node.op in (p.multiply, p.square):
            task.operands = [term.operands[0], term.operands[-1], task.operands[1 - i]]
            task.op = MULTIPLY_ADDS[task.node.op, i]
            return term
    return None
