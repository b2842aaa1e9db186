"""What the compiler knows about a device."""

from dataclasses import dataclass

# Optional abilities, under Vulkan's own names so that an error can be looked up in the specification.
FLOAT16 = "shaderFloat16"
FLOAT64 = "shaderFloat64"
INT8 = "shaderInt8"  # stated only with `byte_fragments`, since nothing else needs it
INT64 = "shaderInt64"
INT64_ATOMICS = "shaderBufferInt64Atomics"
STORAGE_16BIT = "storageBuffer16BitAccess"
STORAGE_8BIT = "storageBuffer8BitAccess"
COOPERATIVE_MATRIX = "cooperativeMatrix"  # implies vulkanMemoryModel
BF16_MATRICES = "shaderBFloat16CooperativeMatrix"  # in the shapes of those of fp16
DOT_PRODUCTS = "shaderIntegerDotProduct"
SUBGROUP_SHUFFLE = "subgroupShuffle"  # basic and shuffle operations in compute shaders
ROUNDS_HALVES_EVENLY = "shaderRoundingModeRTEFloat16"
KEEPS_TINY_HALVES = "shaderDenormPreserveFloat16"
KEEPS_SPECIAL_HALVES = "shaderSignedZeroInfNanPreserveFloat16"
KEEPS_SPECIAL_SINGLES = "shaderSignedZeroInfNanPreserveFloat32"
KEEPS_SPECIAL_DOUBLES = "shaderSignedZeroInfNanPreserveFloat64"
# Not Vulkan's: conversions to and from fp16 keep subnormals, even if arithmetic may not.
CONVERTS_TINY_HALVES = "denormPreservingFloat16Conversions"
# Not Vulkan's, whose promise leaves most of them out: built-in functions such as exp keep NaN, infinity and -0.
IEEE_BUILT_INS = "signedZeroInfNanPreservingBuiltIns"
# Not Vulkan's: each element of a cooperative matrix belongs to one invocation.
UNSHARED_FRAGMENTS = "unsharedCooperativeMatrix"
# Not Vulkan's: each row of 16×16 sums or of a left factor, and each column of a right one, lies in four neighbouring
# invocations. A probe checks it.
ROWS_IN_QUADS = "cooperativeMatrixRowsInQuads"
# Not Vulkan's, which promises it: a fence orders what one workgroup writes before what another reads.
WORKGROUP_FENCES = "fencesBetweenWorkgroups"
# For sums in fp16. Truncating would bias them, flushing would lose small terms, and an overflow has to show.
SUMS_HALVES = (FLOAT16, ROUNDS_HALVES_EVENLY, CONVERTS_TINY_HALVES, KEEPS_SPECIAL_HALVES)


@dataclass(frozen=True)
class Target:
    """A device description. The defaults are the limits that Vulkan 1.1 guarantees."""

    name: str = "portable"
    kind: str = "unknown"  # "discrete", "integrated", "virtual", "software" or "unknown"
    vendor_id: int = 0
    device_id: int = 0
    driver: str = ""
    features: tuple[str, ...] = ()
    subgroup_size: int = 0  # a size that is fixed or can be pinned; 0 if there is none
    fragments: tuple[tuple[int, int, int], ...] = ()  # M, N, K of subgroup matrices: fp16 factors, fp32 sums
    matrix_speed: int = 1  # how many times as fast they multiply as plain fp32 does, if that is known
    cores: int = 16  # multiprocessors or compute units; a guess where the driver does not say
    max_invocations: int = 128
    max_workgroups: int = 65535  # along any one axis
    max_shared_bytes: int = 16384
    max_binding_bytes: int = 1 << 27
    max_allocation_bytes: int = 1 << 30
    max_storage_buffers: int = 4
    max_storage_images: int = 4
    max_sampled_images: int = 16
    max_image_extent: int = 4096
    registers: int = 64  # of 32 bits, that an invocation can use before it spills
    core_registers: int = 1 << 15  # that all the invocations on a core share
    factor_copies: int = 1  # invocations that hold each element of a cooperative matrix's factor
    matrix_copies: int = 1  # of each cooperative matrix, that the driver keeps in registers as it multiplies
    half_copies: int = 1  # registers that a word of two halves takes in fp16 arithmetic
    prefers_images: bool = False  # to buffers, for tensors between kernels
    shared_is_cache: bool = False  # shared memory is no faster than any other that is cached
    byte_fragments: tuple[tuple[int, int, int], ...] = ()  # as `fragments`, with int8 factors and int32 sums

    def registers_each(self, threads: int) -> int:
        """What an invocation can use in a workgroup of so many, which must fit on one core."""
        return min(self.registers, self.core_registers // threads)


PORTABLE = Target()
