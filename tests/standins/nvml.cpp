// libnvidia-ml.so.1. It numbers the GPUs backwards, so that matching them to CUDA's by index goes wrong,
// and each reading encodes its GPU, so that a test can tell whose it is.
//
// STANDIN_NVSWITCH=1 gives every GPU 18 NVLinks to a switch; STANDIN_MESH=1 gives it 4 to each other GPU.
// STANDIN_C2C=1 joins it to the CPU as in a GH200, beside a token PCIe link. STANDIN_LANES is every link's width.
// STANDIN_RACK, from 1 on, is the NVLink domain that it shares with other hosts, as in a GB200 NVL72.
// Faults, on GPU 1: narrow-pcie, slow-pcie, nvlink-down, throttled, and mig, which has no utilisation.
#include <nvml.h>
#include <unistd.h>

#include <chrono>

#include "standin.h"

using namespace standin;

namespace {

constexpr unsigned LINKS = 18;
int gpu_of(nvmlDevice_t device) { return uintptr_t(device) - 1; }
bool has(nvmlDevice_t device, const char *name) { return gpu_of(device) == 1 && fault(name); }
bool is_switched() { return setting("STANDIN_NVSWITCH", 0); }
unsigned links() { return is_switched() ? LINKS : setting("STANDIN_MESH", 0) * 4 * (gpus() - 1); }
template <typename Out, typename Value> nvmlReturn_t answer(Out *out, Value value) { return *out = Out(value), NVML_SUCCESS; }
nvmlReturn_t words(char *out, unsigned length, const char *text) { return snprintf(out, length, "%s", text), NVML_SUCCESS; }

}  // namespace

nvmlReturn_t nvmlInit() { return NVML_SUCCESS; }
const char *nvmlErrorString(nvmlReturn_t) { return "refused by the stand-in"; }
nvmlReturn_t nvmlShutdown() { return NVML_SUCCESS; }
nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned length) {
    return words(version, length, getenv("STANDIN_DRIVER") ? getenv("STANDIN_DRIVER") : "0.0-stand-in");
}
nvmlReturn_t nvmlDeviceGetCount(unsigned *count) { return answer(count, is_sliced() ? 1 : gpus()); }
nvmlReturn_t nvmlDeviceGetHandleByIndex(unsigned index, nvmlDevice_t *device) { return answer(device, uintptr_t(is_sliced() ? 1 : gpus() - index)); }
nvmlReturn_t nvmlDeviceGetHandleByPciBusId(const char *address, nvmlDevice_t *device) {
    int bus = -1;
    sscanf(address, "%*x:%x", &bus);
    for (int gpu = 0; gpu < gpus(); gpu++)
        if (bus_of(gpu) == bus) return answer(device, uintptr_t(gpu + 1));
    return NVML_ERROR_NOT_FOUND;
}
nvmlReturn_t nvmlDeviceGetIndex(nvmlDevice_t device, unsigned *index) { return answer(index, gpus() - 1 - gpu_of(device)); }
nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t, int *major, int *minor) { return *minor = 0, answer(major, 9); }
nvmlReturn_t nvmlDeviceGetP2PStatus(nvmlDevice_t, nvmlDevice_t, nvmlGpuP2PCapsIndex_t, nvmlGpuP2PStatus_t *status) {
    return answer(status, NVML_P2P_STATUS_OK);
}
// As on an HGX board, a GPU outside any domain has registered with its fabric too, and has a UUID of zeros.
nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t, nvmlGpuFabricInfoV_t *fabric) {
    if (fabric->version != nvmlGpuFabricInfo_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    *fabric = {.version = fabric->version, .cliqueId = 32766, .state = NVML_GPU_FABRIC_STATE_COMPLETED};
    return memset(fabric->clusterUuid, setting("STANDIN_RACK", 0), sizeof fabric->clusterUuid), NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t, char *name, unsigned length) { return words(name, length, NAME); }
nvmlReturn_t nvmlDeviceGetPciInfo(nvmlDevice_t device, nvmlPciInfo_t *pci) {
    *pci = {};
    return snprintf(pci->busId, sizeof pci->busId, "00000000:%02X:00.0", bus_of(gpu_of(device))), NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
    if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    memory->total = memory_bytes() * (is_sliced() ? 7 : 1);
    return answer(&memory->used, (1 + gpu_of(device)) << 20);
}
nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *rates) {
    return has(device, "mig") ? NVML_ERROR_NOT_SUPPORTED : answer(&rates->gpu, 50 + gpu_of(device));
}
nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned *milliwatts) { return answer(milliwatts, 1000 * (200 + gpu_of(device))); }
nvmlReturn_t nvmlDeviceGetEnforcedPowerLimit(nvmlDevice_t, unsigned *milliwatts) { return answer(milliwatts, 700000); }
nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t, unsigned *celsius) { return answer(celsius, 40 + gpu_of(device)); }
nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, nvmlClockType_t, unsigned *megahertz) { return answer(megahertz, has(device, "throttled") ? 600 : 1900); }
// A healthy GPU says that it is idle, which is no throttle.
nvmlReturn_t nvmlDeviceGetCurrentClocksThrottleReasons(nvmlDevice_t device, unsigned long long *reasons) {
    return answer(reasons, has(device, "throttled") ? nvmlClocksEventReasonSwThermalSlowdown : nvmlClocksEventReasonGpuIdle);
}

nvmlReturn_t nvmlDeviceGetMaxPcieLinkWidth(nvmlDevice_t, unsigned *width) { return answer(width, 16); }
nvmlReturn_t nvmlDeviceGetMaxPcieLinkGeneration(nvmlDevice_t, unsigned *generation) { return answer(generation, 5); }
nvmlReturn_t nvmlDeviceGetCurrPcieLinkWidth(nvmlDevice_t device, unsigned *width) { return answer(width, has(device, "narrow-pcie") ? 8 : setting("STANDIN_LANES", 16)); }
// The first answers are those of an idle GPU that is saving power.
nvmlReturn_t nvmlDeviceGetCurrPcieLinkGeneration(nvmlDevice_t device, unsigned *generation) {
    static int asked = 0;
    return answer(generation, asked++ < (is_sliced() ? 1 : gpus()) ? 1 : has(device, "slow-pcie") ? 3 : 5);
}
nvmlReturn_t nvmlDeviceGetPcieThroughput(nvmlDevice_t, nvmlPcieUtilCounter_t counter, unsigned *kilobytes) {
    return usleep(20000), answer(kilobytes, counter == NVML_PCIE_UTIL_TX_BYTES ? 1000 : 2000);
}

nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t device, unsigned link, nvmlEnableState_t *is_up) {
    return link < links() ? answer(is_up, !(has(device, "nvlink-down") && link == 7)) : NVML_ERROR_NOT_SUPPORTED;
}
nvmlReturn_t nvmlDeviceGetNvLinkCapability(nvmlDevice_t, unsigned link, nvmlNvLinkCapability_t, unsigned *has_it) {
    return link < links() ? answer(has_it, 1) : NVML_ERROR_NOT_SUPPORTED;
}
nvmlReturn_t nvmlDeviceGetNvLinkRemoteDeviceType(nvmlDevice_t, unsigned, nvmlIntNvLinkDeviceType_t *type) {
    return answer(type, is_switched() ? NVML_NVLINK_DEVICE_TYPE_SWITCH : NVML_NVLINK_DEVICE_TYPE_GPU);
}
nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo(nvmlDevice_t device, unsigned link, nvmlPciInfo_t *pci) {
    if (is_switched()) return answer(pci, nvmlPciInfo_t{.busIdLegacy = "FFFF:FF:FF.0", .busId = "FFFFFFFF:FF:FF.0"});
    return nvmlDeviceGetPciInfo(nvmlDevice_t(uintptr_t((gpu_of(device) + 1 + link / 4) % gpus() + 1)), pci);
}
// Each link counts a KiB a microsecond, so asking about link 0 alone shows.
nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t, int count, nvmlFieldValue_t *fields) {
    const auto micros = std::chrono::steady_clock::now().time_since_epoch() / std::chrono::microseconds(1);
    for (nvmlFieldValue_t *field = fields; field < fields + count; field++) {
        const bool is_speed = field->fieldId == NVML_FI_DEV_NVLINK_SPEED_MBPS_COMMON;
        const bool is_counter = field->fieldId == NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX || field->fieldId == NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX;
        field->nvmlReturn = links() && (is_speed || is_counter) ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
        field->valueType = is_speed ? NVML_VALUE_TYPE_UNSIGNED_INT : NVML_VALUE_TYPE_UNSIGNED_LONG_LONG;
        field->value.ullVal = micros * (field->scopeId == ~0u ? LINKS : 1);
        if (is_speed) field->value.uiVal = 25000;
        if (field->fieldId == NVML_FI_DEV_NVLINK_GET_STATE && field->scopeId < links()) field->nvmlReturn = NVML_SUCCESS, field->value.ullVal = 1;
        if (field->fieldId == NVML_FI_DEV_NVLINK_LINK_COUNT) field->nvmlReturn = NVML_SUCCESS, field->value.ullVal = links();
        if (field->fieldId == NVML_FI_DEV_C2C_LINK_COUNT && setting("STANDIN_C2C", 0)) field->nvmlReturn = NVML_SUCCESS, field->value.ullVal = 10;
    }
    return NVML_SUCCESS;
}

// NCCL asks for these by the names that they had before they got versions.
#define ALSO_AS(name, version) asm(".globl " #name "\n.set " #name ", " #name #version);
ALSO_AS(nvmlInit, _v2)
ALSO_AS(nvmlDeviceGetCount, _v2)
ALSO_AS(nvmlDeviceGetHandleByIndex, _v2)
ALSO_AS(nvmlDeviceGetHandleByPciBusId, _v2)
ALSO_AS(nvmlDeviceGetNvLinkRemotePciInfo, _v2)
