#include "server/device/cuda/gpu.h"

#include <algorithm>
#include <array>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "kernels/cuda/errors.h"
#include "kernels/cuda/source.h"

namespace telemat {
namespace {

using cuda::check;

constexpr int kOldestArchitecture = 75;

std::string format_uuid(const cudaUUID_t& uuid) {
  std::string text = absl::BytesToHexString({uuid.bytes, sizeof uuid.bytes});
  for (const std::size_t at : {20, 16, 12, 8}) text.insert(at, "-");
  return "GPU-" + text;
}

std::string format_version(int version) {
  return absl::StrCat(version / 1000, ".", version % 1000 / 10);
}

StatusOr<DeviceStatus> read_facts(int ordinal, const cudaDeviceProp& properties) {
  const char* doing = "reading the GPU's properties";
  int core_khz = 0;
  int memory_khz = 0;
  int driver = 0;
  int runtime = 0;
  std::array<char, 32> pci{};
  RETURN_IF_ERROR(check(cudaDeviceGetAttribute(&core_khz, cudaDevAttrClockRate, ordinal), doing));
  RETURN_IF_ERROR(
      check(cudaDeviceGetAttribute(&memory_khz, cudaDevAttrMemoryClockRate, ordinal), doing));
  RETURN_IF_ERROR(check(cudaDriverGetVersion(&driver), doing));
  RETURN_IF_ERROR(check(cudaRuntimeGetVersion(&runtime), doing));
  RETURN_IF_ERROR(check(cudaDeviceGetPCIBusId(pci.data(), pci.size(), ordinal), doing));
  DeviceStatus facts;
  facts.backend = "cuda";
  facts.name = properties.name;
  facts.uuid = format_uuid(properties.uuid);
  facts.pci_id = pci.data();
  facts.compute_capability = absl::StrCat(properties.major, ".", properties.minor);
  facts.multiprocessors = properties.multiProcessorCount;
  facts.clock_mhz = core_khz / 1000;
  facts.memory_clock_mhz = memory_khz / 1000;
  facts.memory_bus_bits = properties.memoryBusWidth;
  facts.memory_total_bytes = properties.totalGlobalMem;
  facts.l2_cache_bytes = properties.l2CacheSize;
  facts.copy_engines = properties.asyncEngineCount;
  facts.driver_cuda_version = format_version(driver);
  facts.runtime_version = format_version(runtime);
  return facts;
}

/// A model, scaled from what an H100 reaches for each multiprocessor and clock.
Rates model_rates(const DeviceStatus& facts, int architecture) {
  const double cycles = 1e6 * std::max(facts.clock_mhz, 1000U) * facts.multiprocessors;
  const bool data_centre = architecture == 80 || architecture == 90 || architecture == 100;
  // The H20's tensor cores are too slow for six of their products to beat one of float32.
  const bool limbs = architecture == 90 && (!absl::StrContains(facts.name, "H20") ||
                                            absl::StrContains(facts.name, "H200"));
  return {
      .memory_bytes_per_second =
          std::max(0.9 * 2e6 * facts.memory_clock_mhz * facts.memory_bus_bits / 8, 1e11),
      .link_bytes_per_second = 2.5e10,
      .peer_bytes_per_second = 2.5e10,
      .float32_flops = 200 * cycles,
      .float64_flops = (data_centre ? 220 : 4) * cycles,
      .half_flops = (data_centre ? 2600 : 800) * cycles,
      .integer_ops = 40 * cycles,
      .launch_seconds = 5e-6,
      .slice_seconds = 4e-3,
      .in_place_bytes = std::size_t{1} << 20,
      .limb_multiprocessors = limbs ? static_cast<int>(facts.multiprocessors) : 0,
      .limb_flops = limbs ? 3400 * cycles : 0,
  };
}

unsigned compiler_threads() { return std::clamp(std::thread::hardware_concurrency() / 2, 2U, 8U); }

}  // namespace

StatusOr<std::shared_ptr<Gpu>> Gpu::open(int ordinal, const CudaOptions& options,
                                         std::shared_ptr<Cubins> cubins) {
  cudaDeviceProp properties{};
  RETURN_IF_ERROR(check(cudaGetDeviceProperties(&properties, ordinal), "opening a GPU"));
  const int architecture = properties.major * 10 + properties.minor;
  if (architecture < kOldestArchitecture) {
    return absl::UnavailableError(
        absl::StrCat(properties.name, " is older than compute capability 7.5"));
  }
  RETURN_IF_ERROR(check(cudaSetDevice(ordinal), "opening a GPU"));
  ASSIGN_OR_RETURN(DeviceStatus facts, read_facts(ordinal, properties));
  cublasLtHandle_t blas = nullptr;
  RETURN_IF_ERROR(check(cublasLtCreate(&blas), "starting"));
  return std::make_shared<Gpu>(ordinal, architecture, std::move(facts), BlasOwner(blas), options,
                               std::move(cubins));
}

Gpu::Gpu(int ordinal, int architecture, DeviceStatus facts, BlasOwner blas,
         const CudaOptions& options, std::shared_ptr<Cubins> cubins)
    : ordinal_(ordinal),
      architecture_(architecture),
      facts_(std::move(facts)),
      rates_(model_rates(facts_, architecture)),
      nvml_(facts_.uuid),
      blas_(std::move(blas)),
      cubins_(std::move(cubins)),
      modules_(compiler_threads(), options.max_kernels),
      products_(1, options.max_kernels) {}

DeviceStatus Gpu::describe() const {
  DeviceStatus status = facts_;
  status.built_kernels = built_kernels_;
  nvml_.read(status);
  return status;
}

Status Gpu::make_current() const { return check(cudaSetDevice(ordinal_), "selecting the GPU"); }

Eventual<Gpu::ModuleRef> Gpu::module(const Launch& launch, const Sender& sender) {
  const std::string source = cuda::module_source(launch);
  return modules_.get(source, sender, [&] { return [this, source] { return build(source); }; });
}

Eventual<Gpu::BlasRef> Gpu::blas_product(const Launch& launch, const Sender& sender) {
  return products_.get(cuda::blas_key(launch), sender, [&] {
    return [this, launch]() -> StatusOr<BlasRef> {
      RETURN_IF_ERROR(make_current());
      return cuda::BlasProduct::choose(blas(), launch);
    };
  });
}

StatusOr<Gpu::ModuleRef> Gpu::build(const std::string& source) {
  ++built_kernels_;
  RETURN_IF_ERROR(make_current());
  ASSIGN_OR_RETURN(std::string cubin, cubins_->get(source, architecture_));
  return cuda::Module::load(std::move(cubin));
}

}  // namespace telemat
