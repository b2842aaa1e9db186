"""Plans with a variant that runs and is wrong, as it would be under a faulty driver."""

from dataclasses import replace

from vkplan.compiler.codegen.spirv import compile_glsl


def with_variant(plan, name, change):
    first, *others = (change(each) if each.target.name == name else each for each in plan.variants)
    return replace(first, alternatives=tuple(others))


def miscompiled(plan, name, right, wrong):
    """The named variant's shaders are built again, with one text in the place of another."""

    def spoil(variant):
        assert any(right in shader.glsl for shader in variant.shaders)
        rebuilt = (replace(each, spirv=compile_glsl(each.glsl.replace(right, wrong))) for each in variant.shaders)
        return replace(variant, shaders=tuple(rebuilt))

    return with_variant(plan, name, spoil)
