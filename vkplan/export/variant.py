"""One variant of a plan as C: its tables, and the functions that evaluate its formulas, set it up and run it."""

from collections.abc import Sequence

from vkplan.export.statements import reads_back, statements_of, statements_of_setup
from vkplan.export.syntax import NONE, Code, Value, array, function, initialiser, string
from vkplan.export.tables import Tables
from vkplan.export.weights import Weights
from vkplan.runtime import advice
from vkplan.runtime.format import needs
from vkplan.runtime.format.records import PlanRecord
from vkplan.runtime.plan import Plan
from vkplan.runtime.program import hoist_checks
from vkplan.runtime.state import empty_sizes

_STRINGS = "char *const"


class _Definition:
    """The source of a vkp_variant, and of what its fields point to."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._parts: list[str] = []
        self.fields: dict[str, Value] = {}

    def add_table(self, kind: str, field: str, rows: Sequence[Value]) -> None:
        if rows:  # C has no empty array
            self._parts.append(array(kind, name := f"{self._name}_{field}", rows))
            self.fields |= {field: Code(name), f"{field}_count": len(rows)}

    def add_function(self, returns: str, field: str, parameters: str, body: Sequence[str]) -> None:
        self._parts.append(function(f"{returns} {self._name}_{field}({parameters})", body))
        self.fields[field] = Code(f"{self._name}_{field}")

    def __str__(self) -> str:
        lines = "".join(f"    .{field} = {initialiser(value)},\n" for field, value in self.fields.items())
        return "\n".join([*self._parts, f"static const vkp_variant {self._name} = {{\n{lines}}};\n"])


def source_of(plan: Plan, name: str, weights: Weights) -> str:
    """Defines the vkp_variant of this name, and adds its data to the weights."""
    variant, tables = _Definition(name), Tables(plan, weights)
    _add_needs(variant, plan)
    _add_program(variant, plan, tables)
    _add_signature(variant, plan, tables)
    _add_sample(variant, plan, tables, weights)
    _add_resources(variant, plan, tables, weights)
    evaluation = ["bool fits = true;", "(void)v;", *tables.slots.statements(), "return fits;"]
    variant.add_function("bool", "evaluate", "int64_t *v", evaluation)
    variant.fields |= {"derived_count": len(plan.derived), "slot_count": len(tables.slots)}
    return f"// The variant {string(plan.target.name[:80])}\n\n{variant}"


def _add_needs(variant: _Definition, plan: PlanRecord) -> None:
    major, minor = needs.spirv_version(plan)
    variant.fields |= {
        "name": plan.target.name,
        "vendor_id": plan.target.vendor_id,
        "spirv_version": Code(hex(major << 16 | minor << 8)),
        "limits": needs.limits(plan),
    }
    variant.add_table(_STRINGS, "features", plan.features)
    shapes = [(*each, False) for each in needs.fragments(plan)] + [(*each, True) for each in needs.byte_fragments(plan)]
    variant.add_table("vkp_fragment", "fragments", shapes)


def _faults_with_advice(plan: Plan) -> list[str]:
    remedies = {remedy.fault: (remedy.dimension, remedy.high) for remedy in plan.remedies}
    with advice.speaking_for("command"):
        numbered = enumerate(plan.faults, 1)
        return [advice.with_remedy(fault, *remedies[n]) if n in remedies else fault for n, fault in numbered]


def _add_program(variant: _Definition, plan: Plan, tables: Tables) -> None:
    for constant in sorted(plan.constants, key=lambda constant: (constant.span.block, constant.span.offset)):
        tables.add_constant(constant)
    steps, checks = hoist_checks(plan)
    for field, body in (("set_up", statements_of_setup(plan, tables)), ("run", statements_of(steps, tables))):
        variant.add_function("void", field, "vkplan_session *s, const int64_t *v", ["(void)s, (void)v;", *body])
    variant.add_table("vkp_condition", "conditions", [(tables.slots.slot(c.condition), c.message) for c in checks])
    variant.add_table(_STRINGS, "faults", _faults_with_advice(plan))
    variant.add_table("vkp_probe", "probes", [(probe.feature, tables.spans[probe.verdict]) for probe in plan.probes])
    variant.fields |= {"status": tables.spans[plan.status] if plan.status else NONE, "reads_back": reads_back(plan)}


def _add_signature(variant: _Definition, plan: PlanRecord, tables: Tables) -> None:
    given, at_reset = {axis for port in plan.inputs for axis in port.shape}, dict(empty_sizes(plan))
    symbols = [((s.name, s.low, s.high, s.multiple), s.name in given, at_reset.get(s.name, -1)) for s in plan.symbols]
    variant.add_table("vkp_symbol", "symbols", symbols)
    variant.add_table("vkp_port", "inputs", [*map(tables.port, plan.inputs)])
    variant.add_table("vkp_port", "outputs", [*map(tables.port, plan.outputs)])
    variant.add_table("vkp_state", "states", [*map(tables.state, plan.states)])


def _add_sample(variant: _Definition, plan: PlanRecord, tables: Tables, weights: Weights) -> None:
    if not plan.sample:
        return
    given = {each.name: each for each in plan.sample.inputs}
    sizes = {axis: size for port in plan.inputs for axis, size in zip(port.shape, given[port.name].shape, strict=True)}
    variant.fields["has_sample"] = True
    variant.add_table("int64_t", "sample_sizes", [sizes.get(symbol.name, 0) for symbol in plan.symbols])
    variant.add_table("vkp_piece", "sample_inputs", [weights.add(given[port.name].data) for port in plan.inputs])
    variant.add_table("vkp_expected", "sample_outputs", [*map(tables.expected, plan.sample.outputs)])


def _add_resources(variant: _Definition, plan: PlanRecord, tables: Tables, weights: Weights) -> None:
    read = plan.blocks_read_by_shaders
    blocks = [(Code(f"VKP_{block.role.upper()}"), n in read, block.nbytes) for n, block in enumerate(plan.blocks)]
    shaders = [(weights.add(shader.spirv), shader.invocations, shader.subgroup_size) for shader in plan.shaders]
    variant.add_table("vkp_block", "blocks", blocks)
    variant.add_table("vkp_span", "spans", [(span.block, span.offset, span.nbytes) for span in tables.spans])
    variant.add_table("vkp_constant", "constants", tables.constants)
    variant.add_table("vkp_image", "images", [*map(tables.image, plan.images)])
    variant.add_table("vkp_shader", "shaders", shaders)
    variant.add_table(_STRINGS, "layouts", [*tables.layouts])
    variant.add_table("vkp_pipeline", "pipelines", tables.pipelines())
    variant.add_table("vkp_launch", "launches", tables.launches)
    variant.add_table("uint32_t", "words", tables.words)
