// Wide loads and stores, and the arithmetic of strided indices.
#pragma once

#include "arguments.cuh"
#include "elements.cuh"

namespace telemat::cuda {

template <int kBytes>
using Word = If<kBytes >= 16, uint4,
                If<kBytes == 8, uint2,
                   If<kBytes == 4, unsigned, If<kBytes == 2, unsigned short, unsigned char>>>>;

/// Neighbouring elements that move in one instruction. Their address must be aligned to their
/// size, or to 16 bytes if that is less.
template <class T, int kLanes>
struct Pack {
  static constexpr int kBytes = sizeof(T) * kLanes;
  Stored<T> lanes[kLanes];

  __forceinline__ T operator[](int lane) const { return static_cast<T>(lanes[lane]); }

  __forceinline__ void load(const void* data, Index offset) {
    const auto word =
        __ldg(reinterpret_cast<const Word<kBytes>*>(static_cast<const Stored<T>*>(data) + offset));
    memcpy(lanes, &word, kBytes);
  }

  __forceinline__ void splat(const void* data, Index offset) {
    const Stored<T> value = static_cast<const Stored<T>*>(data)[offset];
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = value;
  }

  __forceinline__ void store(void* data, Index offset) const {
    constexpr int kWords = kBytes / sizeof(Word<kBytes>);
    Word<kBytes> words[kWords];
    memcpy(words, lanes, kBytes);
    auto* to = reinterpret_cast<Word<kBytes>*>(static_cast<Stored<T>*>(data) + offset);
#pragma unroll
    for (int i = 0; i < kWords; ++i) to[i] = words[i];
  }
};

/// For each input of a group, a position in elements.
template <int kInputs>
struct Offsets {
  Index of[kInputs];
};

/// Adds the `index`th position along axes [first, last), counted row-major.
template <int kInputs>
__forceinline__ Offsets<kInputs> advance(Offsets<kInputs> at, const GroupArguments<kInputs>& group,
                                         int first, int last, Index index) {
#pragma unroll 1
  for (int axis = last - 1; axis > first; --axis) {
    const Axis& by = group.axes[axis];
    const auto unsigned_index = static_cast<unsigned long long>(index);
    const Index above = (__umul64hi(unsigned_index, by.multiplier) + unsigned_index) >> by.shift;
    const Index along = index - above * by.length;
#pragma unroll
    for (int i = 0; i < kInputs; ++i) at.of[i] += along * group.inputs[i].strides[axis];
    index = above;
  }
#pragma unroll
  for (int i = 0; i < kInputs; ++i) at.of[i] += index * group.inputs[i].strides[first];
  return at;
}

}  // namespace telemat::cuda
