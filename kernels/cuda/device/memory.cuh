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

  /// Unless it is `wanted`, nothing is read and the lanes are zero.
  __forceinline__ void load(const void* data, Index offset, bool wanted = true) {
    const Stored<T>* from = static_cast<const Stored<T>*>(data) + offset;
    Word<kBytes> word{};
    if (wanted) word = __ldg(reinterpret_cast<const Word<kBytes>*>(from));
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

/// In place of a Pack, for an input that is not read: each lane is where its element would be. An
/// `Address` is an Index for Role::kPositions, and a pointer for Role::kTable.
template <class Address, int kLanes>
struct Addresses {
  Address lanes[kLanes];

  __forceinline__ Address operator[](int lane) const { return lanes[lane]; }

  __forceinline__ void load(const void* data, Index offset, bool = true) {
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      lanes[lane] = reinterpret_cast<Address>(data) + (offset + lane);
    }
  }

  __forceinline__ void splat(const void* data, Index offset) {
#pragma unroll
    for (Address& lane : lanes) lane = reinterpret_cast<Address>(data) + offset;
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

/// A bit for each of the first `kCount` inputs that does not vary along `axis`.
template <int kCount, int kInputs>
__forceinline__ unsigned constant_inputs(const GroupArguments<kInputs>& group, int axis) {
  unsigned bits = 0;
#pragma unroll
  for (int i = 0; i < kCount; ++i) bits |= group.inputs[i].strides[axis] == 0 ? 1U << i : 0;
  return bits;
}

/// Loads the packs of all inputs but the `constants`.
template <class Group, class Packs, int kInputs>
__forceinline__ void load_varying(Packs& packs, const GroupArguments<kInputs>& group,
                                  const Offsets<kInputs>& at, unsigned constants) {
  Group::each(packs, [&](auto& pack, int i) {
    pack.load(group.inputs[i].data, at.of[i], (constants >> i & 1) == 0);
  });
}

/// Fills the others. A splat waits for its element, so it comes after all of a thread's loads.
template <class Group, class Packs, int kInputs>
__forceinline__ void splat_constant(Packs& packs, const GroupArguments<kInputs>& group,
                                    const Offsets<kInputs>& at, unsigned constants) {
  Group::each(packs, [&](auto& pack, int i) {
    if ((constants >> i & 1) != 0) pack.splat(group.inputs[i].data, at.of[i]);
  });
}

}  // namespace telemat::cuda
