"""Asking a physical device what it can do."""

from typing import Any

from vkplan.runtime import vk
from vkplan.runtime.format import families, target
from vkplan.runtime.format.target import Target

_KINDS = {1: "integrated", 2: "discrete", 3: "virtual", 4: "software"}  # by VkPhysicalDeviceType
_NEVER = (99, 0)
UPDATE_AFTER_BIND = "descriptorBindingStorageBufferUpdateAfterBind"

# By struct: the extension that offers it, the version that absorbed that, and the features to enable.
_FEATURES = {
    "16BitStorage": ("VK_KHR_16bit_storage", (1, 1), [target.STORAGE_16BIT]),
    "8BitStorage": ("VK_KHR_8bit_storage", (1, 2), [target.STORAGE_8BIT]),
    "DescriptorIndexing": ("VK_EXT_descriptor_indexing", (1, 2), [UPDATE_AFTER_BIND]),
    "ShaderAtomicInt64": ("VK_KHR_shader_atomic_int64", (1, 2), [target.INT64_ATOMICS]),
    "ShaderFloat16Int8": ("VK_KHR_shader_float16_int8", (1, 2), [target.FLOAT16, target.INT8]),
    "ShaderSubgroupExtendedTypes": ("VK_KHR_shader_subgroup_extended_types", (1, 2), ["shaderSubgroupExtendedTypes"]),
    "VulkanMemoryModel": ("VK_KHR_vulkan_memory_model", (1, 2), ["vulkanMemoryModel", "vulkanMemoryModelDeviceScope"]),
    "SubgroupSizeControl": ("VK_EXT_subgroup_size_control", (1, 3), ["subgroupSizeControl", "computeFullSubgroups"]),
    "ShaderIntegerDotProduct": ("VK_KHR_shader_integer_dot_product", (1, 3), [target.DOT_PRODUCTS]),
    "Maintenance4": ("VK_KHR_maintenance4", (1, 3), ["maintenance4"]),
    "PipelineRobustness": ("VK_EXT_pipeline_robustness", _NEVER, ["pipelineRobustness"]),
    "PipelineExecutableProperties": ("VK_KHR_pipeline_executable_properties", _NEVER, ["pipelineExecutableInfo"]),
    "CooperativeMatrix": ("VK_KHR_cooperative_matrix", _NEVER, [target.COOPERATIVE_MATRIX]),
}
# The bindings are older than VK_KHR_shader_bfloat16. This numbers both its struct of features and its component type.
_BF16 = 1000141000
_CORE_FEATURES = (target.FLOAT64, target.INT64, "shaderInt16")
_FLOAT_CONTROLS = {  # with the property that says at which other widths each then holds too
    target.ROUNDS_HALVES_EVENLY: "roundingModeIndependence",
    target.KEEPS_TINY_HALVES: "denormBehaviorIndependence",
    target.KEEPS_SPECIAL_HALVES: None,
    target.KEEPS_SPECIAL_SINGLES: None,
    target.KEEPS_SPECIAL_DOUBLES: None,
}
_TIED_TO_HALVES = {0: (64,), 1: (), 2: (32, 64)}  # by VkShaderFloatControlsIndependence


def text(characters: vk.Struct) -> str:
    return str(vk.ffi.string(characters), "utf-8", "replace")


def enumerate_all(function: Any, ctype: str, *arguments: Any, blank: dict[str, int] | None = None) -> vk.Struct:
    """Call a function that gives a count first and the items second. They are valid while the result lives."""
    count = vk.ffi.new("uint32_t*")
    function(*arguments, count, vk.ffi.NULL)
    items = vk.ffi.new(f"{ctype}[]", [blank] * count[0] if blank else count[0])
    function(*arguments, count, items)
    return items


def float_controls(properties: vk.Struct, has_doubles: bool) -> set[str]:
    """Those that a shader can ask for. A device that sets several widths as one must offer the control at each."""
    offered = set()
    for name, independence in _FLOAT_CONTROLS.items():
        tied = _TIED_TO_HALVES[getattr(properties, independence)] if independence else ()
        others = [name.replace("16", str(bits)) for bits in tied if bits < 64 or has_doubles]
        if all(getattr(properties, each) for each in (name, *others)):
            offered.add(name)
    return offered


class Adapter:
    """A physical device of Vulkan 1.1 or later: its description, and what a logical device on it enables."""

    def __init__(self, instance: vk.Handle, handle: vk.Handle) -> None:
        self.handle = handle
        self.properties = vk.vkGetPhysicalDeviceProperties(handle)
        self.version = min(divmod(self.properties.apiVersion >> 12, 1024), vk.NEWEST_VERSION)
        self.memory = vk.vkGetPhysicalDeviceMemoryProperties(handle)
        offered = enumerate_all(
            vk.lib.vkEnumerateDeviceExtensionProperties, "VkExtensionProperties", handle, vk.ffi.NULL
        )
        self._offered = {text(extension.extensionName) for extension in offered}
        self._choose_queue()
        self._choose_features()
        self._choose_bf16()
        self._choose_float_controls()
        self._find_subgroup_sizes()
        self.target = families.with_family_facts(self._describe(instance))

    def _has(self, extension: str, core_since: tuple[int, int] = _NEVER) -> bool:
        return extension in self._offered or self.version >= core_since

    def _query(self, properties: vk.Struct) -> vk.Struct:
        chain = vk.VkPhysicalDeviceProperties2(pNext=properties)
        vk.lib.vkGetPhysicalDeviceProperties2(self.handle, vk.ffi.addressof(chain))
        return properties

    def _choose_queue(self) -> None:
        families = enumerate_all(
            vk.lib.vkGetPhysicalDeviceQueueFamilyProperties, "VkQueueFamilyProperties", self.handle
        )
        self.queue_family = next((n for n, f in enumerate(families) if f.queueFlags & vk.VK_QUEUE_COMPUTE_BIT), None)
        # A discrete GPU's other family runs beside the first, so that a copy over the bus need not hold up the work.
        others = (
            n for n, f in enumerate(families) if f.queueFlags & vk.VK_QUEUE_COMPUTE_BIT and n != self.queue_family
        )
        is_discrete = self.properties.deviceType == vk.VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU
        self.side_family = next(others, None) if is_discrete else None
        self.timestamp_bits = 0 if self.queue_family is None else families[self.queue_family].timestampValidBits

    def _choose_features(self) -> None:
        """Chain the structs that ask for just the features we use: others, such as robust access, cost time."""
        core = vk.vkGetPhysicalDeviceFeatures(self.handle)
        self.enabled = {name for name in _CORE_FEATURES if getattr(core, name)}
        self.core_features = vk.VkPhysicalDeviceFeatures(**dict.fromkeys(self.enabled, 1))
        self.extensions = sorted(self._offered & {"VK_KHR_portability_subset"})
        self.feature_chain = None
        for stem, (extension, core_since, names) in _FEATURES.items():
            if not self._has(extension, core_since):
                continue
            suffix = extension.split("_")[1] if core_since == _NEVER else ""
            make = getattr(vk, f"VkPhysicalDevice{stem}Features{suffix}")
            supported = make()
            query = vk.VkPhysicalDeviceFeatures2(pNext=supported)
            vk.lib.vkGetPhysicalDeviceFeatures2(self.handle, vk.ffi.addressof(query))
            wanted = {name: 1 for name in names if getattr(supported, name)}
            self.enabled.update(wanted)
            self.feature_chain = make(pNext=self.feature_chain, **wanted)
            if self.version < core_since:
                self.extensions.append(extension)

    def _choose_bf16(self) -> None:
        extension = "VK_KHR_shader_bfloat16"
        if not self._has(extension) or target.COOPERATIVE_MATRIX not in self.enabled:
            return
        # A struct of the same shape: three flags, here for the type, its dot products and its matrices.
        flags = vk.VkPhysicalDeviceVulkanMemoryModelFeatures(sType=_BF16)
        query = vk.VkPhysicalDeviceFeatures2(pNext=flags)
        vk.lib.vkGetPhysicalDeviceFeatures2(self.handle, vk.ffi.addressof(query))
        if flags.vulkanMemoryModel and flags.vulkanMemoryModelAvailabilityVisibilityChains:
            self.feature_chain = vk.VkPhysicalDeviceVulkanMemoryModelFeatures(_BF16, self.feature_chain, 1, 0, 1)
            self.enabled.add(target.BF16_MATRICES)
            self.extensions.append(extension)

    def _choose_float_controls(self) -> None:
        extension, core_since = "VK_KHR_shader_float_controls", (1, 2)
        if self._has(extension, core_since):
            properties = self._query(vk.VkPhysicalDeviceFloatControlsProperties())
            self.enabled |= float_controls(properties, target.FLOAT64 in self.enabled)
            if self.version < core_since:
                self.extensions.append(extension)

    def _find_subgroup_sizes(self) -> None:
        """Find the sizes that a shader can rely on, and how many subgroups a workgroup has room for if pinned."""
        self._subgroups = self._query(vk.VkPhysicalDeviceSubgroupProperties())
        self.subgroup_sizes: list[int] = [self._subgroups.subgroupSize]
        self.max_pinned_subgroups = 0
        if "subgroupSizeControl" in self.enabled:
            control = self._query(vk.VkPhysicalDeviceSubgroupSizeControlProperties())
            if control.minSubgroupSize == control.maxSubgroupSize:
                return
            self.subgroup_sizes = []
            if control.requiredSubgroupSizeStages & vk.VK_SHADER_STAGE_COMPUTE_BIT:
                sizes = (1 << power for power in range(8))
                self.subgroup_sizes = [n for n in sizes if control.minSubgroupSize <= n <= control.maxSubgroupSize]
                self.max_pinned_subgroups = control.maxComputeWorkgroupSubgroups
        elif not families.keeps_its_subgroup_size(self.properties.vendorID):
            self.subgroup_sizes = []

    def _describe(self, instance: vk.Handle) -> Target:
        limits = self.properties.limits
        wanted = (families.usual_subgroup_size(self.properties.vendorID), self._subgroups.subgroupSize)
        subgroup_size = next((size for size in wanted if size in self.subgroup_sizes), 0)
        singles = vk.VK_COMPONENT_TYPE_FLOAT32_KHR
        fragments = self._fragments(instance, vk.VK_COMPONENT_TYPE_FLOAT16_KHR, singles) if subgroup_size else ()
        features = self.enabled & {
            target.FLOAT16,
            target.FLOAT64,
            target.INT64,
            target.INT64_ATOMICS,
            target.DOT_PRODUCTS,
            target.STORAGE_16BIT,
            target.STORAGE_8BIT,
            *_FLOAT_CONTROLS,
        }
        if fragments:
            features.add(target.COOPERATIVE_MATRIX)
            if target.BF16_MATRICES in self.enabled and fragments[0] in self._fragments(instance, _BF16, singles):
                features.add(target.BF16_MATRICES)
        if byte_fragments := self._byte_fragments(instance) if fragments else ():
            features.add(target.INT8)
        operations = vk.VK_SUBGROUP_FEATURE_BASIC_BIT | vk.VK_SUBGROUP_FEATURE_SHUFFLE_BIT
        in_compute = self._subgroups.supportedStages & vk.VK_SHADER_STAGE_COMPUTE_BIT
        if in_compute and self._subgroups.supportedOperations & operations == operations:
            features.add(target.SUBGROUP_SHUFFLE)
        max_allocation = self._query(vk.VkPhysicalDeviceMaintenance3Properties()).maxMemoryAllocationSize
        return Target(
            name=self.properties.deviceName,
            kind=_KINDS.get(self.properties.deviceType, "unknown"),
            vendor_id=self.properties.vendorID,
            device_id=self.properties.deviceID,
            driver=self._driver(),
            features=tuple(sorted(features)),
            subgroup_size=subgroup_size,
            fragments=fragments,
            byte_fragments=byte_fragments,
            matrix_speed=families.matrix_speed(self.properties.vendorID, self._generation()),
            cores=self._cores(),
            max_invocations=min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]),
            max_workgroups=min(limits.maxComputeWorkGroupCount),
            max_shared_bytes=limits.maxComputeSharedMemorySize,
            max_binding_bytes=min(limits.maxStorageBufferRange, 1 << 31),
            max_allocation_bytes=min(max_allocation, 1 << 32),  # larger buffers need more than the allocation limit
            max_storage_buffers=limits.maxPerStageDescriptorStorageBuffers,
            max_storage_images=limits.maxPerStageDescriptorStorageImages,
            max_sampled_images=limits.maxPerStageDescriptorSampledImages,
            max_image_extent=limits.maxImageDimension2D,
        )

    def _driver(self) -> str:
        if not self._has("VK_KHR_driver_properties", (1, 2)):
            return f"{self.properties.driverVersion:#x}"
        driver = self._query(vk.VkPhysicalDeviceDriverProperties())
        return f"{text(driver.driverName)} {text(driver.driverInfo)}".strip()

    def _cores(self) -> int:
        if self._has("VK_NV_shader_sm_builtins"):
            return int(self._query(vk.VkPhysicalDeviceShaderSMBuiltinsPropertiesNV()).shaderSMCount)
        if self._has("VK_AMD_shader_core_properties"):
            core = self._query(vk.VkPhysicalDeviceShaderCorePropertiesAMD())
            arrays = core.shaderEngineCount * core.shaderArraysPerEngineCount
            return int(arrays * core.computeUnitsPerShaderArray) or Target.cores  # a device that only compiles has none
        return Target.cores

    def _fragments(self, instance: vk.Handle, factors: int, sums: int) -> tuple[tuple[int, int, int], ...]:
        needed = {target.COOPERATIVE_MATRIX, target.FLOAT16, "vulkanMemoryModel"}
        if not needed <= self.enabled or not families.has_sound_matrices(self.properties.vendorID, self._generation()):
            return ()
        name = "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"
        function = vk.ffi.cast(f"PFN_{name}", vk.lib.vkGetInstanceProcAddr(instance, name.encode()))
        blank = {"sType": vk.VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR}
        forms = enumerate_all(function, "VkCooperativeMatrixPropertiesKHR", self.handle, blank=blank)
        wanted = (factors, factors, sums, sums, vk.VK_SCOPE_SUBGROUP_KHR, False)
        shapes = {
            (f.MSize, f.NSize, f.KSize)
            for f in forms
            if (f.AType, f.BType, f.CType, f.ResultType, f.scope, f.saturatingAccumulation) == wanted
        }
        return tuple(sorted(shapes, reverse=True))

    def _byte_fragments(self, instance: vk.Handle) -> tuple[tuple[int, int, int], ...]:
        """Those whose rows are whole 16-byte vectors, which is how shaders address them."""
        shapes = self._fragments(instance, vk.VK_COMPONENT_TYPE_SINT8_KHR, vk.VK_COMPONENT_TYPE_SINT32_KHR)
        return tuple(shape for shape in shapes if shape[2] % 16 == 0 and target.INT8 in self.enabled)

    def _generation(self) -> families.Generation:
        mixed = False
        if self._has("VK_KHR_shader_integer_dot_product", (1, 3)):
            dot = self._query(vk.VkPhysicalDeviceShaderIntegerDotProductProperties())
            mixed = bool(dot.integerDotProduct4x8BitPackedMixedSignednessAccelerated)
        resident = 0
        if self._has("VK_NV_shader_sm_builtins"):
            resident = self._query(vk.VkPhysicalDeviceShaderSMBuiltinsPropertiesNV()).shaderWarpsPerSM
        return families.Generation(min(self.subgroup_sizes, default=0), mixed, resident)
