// The order of a topk, and the merging of sorted lists. Element is defined before this file.
#pragma once

#include "elements.cuh"
#include "top_arguments.cuh"

namespace telemat::cuda {

/// The better element has the greater key. Every value is some element's key, so none can stand
/// for a missing one.
using Key = If<sizeof(Element) == 8, unsigned long long, unsigned>;

template <class T>
__forceinline__ Key key_of(T element, bool smallest) {
  using Signed = If<sizeof(T) == 8, Index, int>;
  constexpr int kSignBit = 8 * sizeof(Key) - 1;
  constexpr Key kSign = Key{1} << kSignBit;
  Key key;
  if constexpr (kFloat<T>) {
    // Adding zero makes a negative zero positive.
    const Work<T> value = cast<Work<T>>(element) + Work<T>{0};
    Signed bits;
    memcpy(&bits, &value, sizeof bits);
    key = value != value ? ~Key{0} : bits ^ ((bits >> kSignBit) | kSign);
  } else {
    key = static_cast<Signed>(element) ^ kSign;
  }
  return key ^ (smallest ? ~Key{0} : Key{0});
}

__forceinline__ Entry padding() { return {0, -1}; }

/// Padding has the least key and the greatest index, and so follows every element.
struct Standing {
  Key key;
  unsigned long long index;

  __forceinline__ Standing(Entry entry, bool smallest)
      : key(entry.index < 0 ? 0 : key_of(from_bits<Element>(entry.bits), smallest)),
        index(entry.index) {}

  __forceinline__ bool precedes(const Standing& other) const {
    return key != other.key ? key > other.key : index < other.index;
  }
};

/// A thread takes one entry, whose rank is the number that precede it in all the lists.
extern "C" __global__ void __launch_bounds__(kThreads)
    top_merge(const __grid_constant__ MergeTopArguments job) {
  const Index thread = Index{blockIdx.x} * kThreads + threadIdx.x;
  const Index task = thread / job.slots;
  if (task >= job.rows * job.merged) return;
  const Index slot = thread % job.slots;
  const Index first = task % job.merged * job.fan;
  const Index siblings = min(Index{job.fan}, job.in.count - first);
  Entry* out = job.out + task * job.kept;
  if (slot >= siblings * job.in.length) {
    if (slot < job.kept) out[slot] = padding();
    return;
  }

  const Entry* lists =
      job.in.entries + task / job.merged * job.in.row_stride + first * job.in.list_stride;
  const Index own = slot / job.in.length;
  Index rank = slot % job.in.length;
  const Entry entry = lists[own * job.in.list_stride + rank];
  const Standing standing(entry, job.smallest);
  for (int sibling = 0; sibling < siblings && rank < job.kept; ++sibling) {
    if (sibling == own) continue;
    const Entry* list = lists + sibling * job.in.list_stride;
    Index low = 0;
    Index high = min(job.in.length, job.kept - rank);
    while (low < high) {
      const Index middle = (low + high) >> 1;
      const Standing other(list[middle], job.smallest);
      // Padding ties with padding, and then the earlier list goes first.
      if (sibling < own ? !standing.precedes(other) : other.precedes(standing)) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    rank += low;
  }
  if (rank < job.kept) out[rank] = entry;
}

}  // namespace telemat::cuda
