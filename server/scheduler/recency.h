#pragma once

#include <cstdint>
#include <list>

namespace telemat {

class Value;

/// The tensors that are on the devices, least recently used first. They keep their own places in
/// it, so it must outlive them.
struct Recency {
  std::list<Value*> values{};
  std::uint64_t clock = 0;
};

}  // namespace telemat
