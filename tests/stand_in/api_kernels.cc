// Libraries of kernels, and their launches.
#include <elf.h>

#include <cstring>

#include "kernels/cuda/device/arguments.cuh"
#include "tests/stand_in/machine.h"

using namespace telemat::stand_in;

namespace {

template <class T>
T read(const char* image, std::size_t offset, std::size_t index = 0) {
  T value;
  std::memcpy(&value, image + offset + index * sizeof value, sizeof value);
  return value;
}

/// A cubin is an ELF file, and its kernels are its global functions.
std::vector<std::string> kernel_names(const char* image) {
  require(std::strncmp(image, ELFMAG, SELFMAG) == 0, cudaErrorInvalidKernelImage);
  const auto header = read<Elf64_Ehdr>(image, 0);
  std::vector<std::string> names;
  for (std::size_t section = 0; section < header.e_shnum; ++section) {
    const auto table = read<Elf64_Shdr>(image, header.e_shoff, section);
    if (table.sh_type != SHT_SYMTAB) continue;
    const char* text = image + read<Elf64_Shdr>(image, header.e_shoff, table.sh_link).sh_offset;
    for (std::size_t i = 0; i < table.sh_size / sizeof(Elf64_Sym); ++i) {
      const auto symbol = read<Elf64_Sym>(image, table.sh_offset, i);
      if (symbol.st_info == ELF64_ST_INFO(STB_GLOBAL, STT_FUNC)) {
        names.emplace_back(text + symbol.st_name);
      }
    }
  }
  return names;
}

Operands operands_of(const std::string& kernel, void** arguments) {
  using namespace telemat::cuda;
  if (!kernel.starts_with("map_")) {
    throw Refusal{cudaErrorNotSupported, "the stand-in cannot read the arguments of " + kernel};
  }
  Operands operands{{}, {static_cast<const MapArguments*>(arguments[0])->out}};
  for (const Source& input : static_cast<GroupArguments<kMaxOperands>*>(arguments[1])->inputs) {
    if (input.data != nullptr) operands.read.push_back(input.data);
  }
  return operands;
}

}  // namespace

cudaError_t cudaLibraryLoadData(cudaLibrary_t* library, const void* code, cudaJitOption*, void**,
                                unsigned, cudaLibraryOption*, void**, unsigned) {
  return call([&](Machine& machine) {
    CUlib_st loaded;
    for (const std::string& name : kernel_names(static_cast<const char*>(code))) {
      loaded.kernels.push_back(machine.kernels.add({name}));
    }
    *library = machine.libraries.add(loaded);
  });
}

cudaError_t cudaLibraryUnload(cudaLibrary_t library) {
  return call([&](Machine& machine) {
    const auto loaded = machine.libraries.at(library);
    for (cudaKernel_t kernel : loaded->kernels) machine.kernels.remove(kernel);
    machine.libraries.remove(library);
  });
}

cudaError_t cudaLibraryGetKernelCount(unsigned* count, cudaLibrary_t library) {
  return call([&](Machine& machine) { *count = machine.libraries.at(library)->kernels.size(); });
}

cudaError_t cudaLibraryEnumerateKernels(cudaKernel_t* kernels, unsigned room,
                                        cudaLibrary_t library) {
  return call([&](Machine& machine) {
    const auto loaded = machine.libraries.at(library);
    std::copy_n(loaded->kernels.begin(), std::min<std::size_t>(room, loaded->kernels.size()),
                kernels);
  });
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* kernel) {
  return call([&](Machine& machine) {
    machine.kernels.at(kernel);
    *attributes = {};
  });
}

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute, int) {
  return call([&](Machine& machine) { machine.kernels.at(kernel); });
}

cudaError_t cudaFuncGetName(const char** name, const void* kernel) {
  return call([&](Machine& machine) { *name = machine.kernels.at(kernel)->name.c_str(); });
}

cudaError_t cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                             std::size_t /*shared_bytes*/, cudaStream_t stream) {
  return call([&](Machine& machine) {
    const auto within = [](unsigned count, unsigned most) { return count >= 1 && count <= most; };
    require(within(grid.x, INT32_MAX) && within(grid.y, 65535) && within(grid.z, 65535) &&
                within(block.x * block.y * block.z, 1024),
            cudaErrorInvalidConfiguration);
    const std::string name = machine.kernels.at(kernel)->name;
    machine.launch(name, operands_of(name, arguments), stream);
  });
}
