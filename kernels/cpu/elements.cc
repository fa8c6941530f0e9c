#include "kernels/cpu/elements.h"

#include <cstring>

#include "kernels/cpu/casts.h"

namespace telemat::cpu {

void convert(DType from, const std::byte* in, std::int64_t stride, DType to, std::byte* out,
             std::int64_t count) {
  visit_dtype(from, [=]<class From>(From) {
    visit_dtype(to, [=]<class To>(To) {
      const auto* source = reinterpret_cast<const Stored<From>*>(in);
      auto* result = reinterpret_cast<Stored<To>*>(out);
      for (std::int64_t i = 0; i < count; ++i) {
        result[i] = cast<To>(static_cast<From>(source[i * stride]));
      }
    });
  });
}

void scatter(DType dtype, const std::byte* in, std::byte* out, std::int64_t stride,
             std::int64_t count) {
  if (stride == 1) {
    std::memmove(out, in, count * size_of(dtype));
    return;
  }
  visit_bits(dtype, [=](auto bits) {
    constexpr auto kSize = static_cast<std::int64_t>(sizeof bits);
    for (std::int64_t i = 0; i < count; ++i) {
      std::memmove(out + i * stride * kSize, in + i * kSize, kSize);
    }
  });
}

void look_up(DType dtype, const std::byte* table, const std::int64_t* offsets,
             const std::int64_t* indices, const Lookup& lookup, std::byte* out,
             std::int64_t count) {
  visit_bits(dtype, [=]<class Bits>(Bits) {
    constexpr auto kSize = static_cast<std::int64_t>(sizeof(Bits));
    for (std::int64_t i = 0; i < count; ++i) {
      const std::int64_t index = indices[i] < 0 ? indices[i] + lookup.length : indices[i];
      Bits bits = 0;
      if (index >= lookup.first && index - lookup.first < lookup.count) {
        const std::int64_t offset = offsets[i] + (index - lookup.first) * lookup.stride;
        std::memcpy(&bits, table + offset * kSize, kSize);
      }
      std::memcpy(out + i * kSize, &bits, kSize);
    }
  });
}

}  // namespace telemat::cpu
