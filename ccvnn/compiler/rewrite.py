"""Sets of algebraic rules. Applying one also merges equal nodes and drops dead ones."""

from collections.abc import Callable, Hashable, Sequence
from operator import attrgetter

from ccvnn.graph import Node, Op, rebuild
from ccvnn.primitives import constant, placeholder

# Returns a node with the same spec and values, or None to pass.
Rule = Callable[[Node], Node | None]


class Rewriter:
    """A set of rules, applied until none fits."""

    def __init__(self, inherited: "Rewriter | None" = None) -> None:
        self._declared: list[tuple[Op | type[Op], Rule]] = []
        self._inherited = inherited
        self._by_op: dict[Op, list[Rule]] = {}

    def rule(self, *ops: Op | type[Op]) -> Callable[[Rule], Rule]:
        """Declare a rule for some ops, or for whole families."""

        def declare(rule: Rule) -> Rule:
            self._declared += [(op, rule) for op in ops]
            return rule

        return declare

    def rules_for(self, op: Op) -> list[Rule]:
        """Return the rules to try on a node, in the order declared."""
        if op not in self._by_op:
            own = [rule for key, rule in self._declared if key is op or key in type(op).__mro__]
            self._by_op[op] = own + (self._inherited.rules_for(op) if self._inherited else [])
        return self._by_op[op]

    def __call__(self, outputs: Sequence[Node], since: int = 0) -> list[Node]:
        """Rewrite what leads to `outputs`, leaving alone the nodes made before `since`."""
        rewritten: dict[Node, Node] = {}
        distinct: dict[Hashable, Node] = {}
        serial = attrgetter("serial")

        def rewrite(old: Node, inputs: tuple[Node, ...]) -> Node:
            if old.op is placeholder:
                return old
            if since:
                inputs = tuple(map(own, inputs))
            operands = tuple(sorted(inputs, key=serial)) if old.op.commutative else inputs
            key = old.op, operands, old.params
            new = distinct.get(key)
            if new is None:
                # Always a new node, so that serial numbers keep following the program.
                new = old.on(inputs)
                for rule in self.rules_for(old.op):
                    if (better := rule(new)) is not None:
                        new = follow_up(better)
                        break
                distinct[key] = rewritten[new] = new
            return new

        # A number from before `since` must merge with an equal one from after it.
        def own(x: Node) -> Node:
            is_older_number = x.serial < since and x.op is constant and not x.shape
            return rewrite(x, ()) if is_older_number else x

        # This recurses only through what one rule has built.
        def follow_up(node: Node) -> Node:
            if node.serial >= since and node not in rewritten:
                rewritten[node] = rewrite(node, tuple(map(follow_up, node.inputs)))
            return rewritten.get(node, node)

        return rebuild(outputs, rewrite, since=since)
