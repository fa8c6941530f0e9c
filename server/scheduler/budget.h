// The accounts of a device's memory.
#pragma once

#include <cstddef>
#include <optional>
#include <utility>

#include "server/device/device.h"

namespace telemat {

/// A claim on some of a budget, which it gives back when it goes.
class Reservation {
 public:
  Reservation() = default;
  Reservation(Reservation&& other) noexcept
      : used_(other.used_), bytes_(std::exchange(other.bytes_, 0)) {}
  Reservation& operator=(Reservation other) noexcept {
    std::swap(used_, other.used_);
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Reservation() {
    if (bytes_ > 0) *used_ -= bytes_;
  }

  std::size_t bytes() const { return bytes_; }

  /// Moves `bytes`, which it must have, into a reservation of their own.
  Reservation split(std::size_t bytes) {
    bytes_ -= bytes;
    return {used_, bytes};
  }

  /// Takes over another reservation on the same budget.
  void merge(Reservation other) { bytes_ += std::exchange(other.bytes_, 0); }

 private:
  friend class Budget;
  Reservation(std::size_t* used, std::size_t bytes) : used_(used), bytes_(bytes) {}

  std::size_t* used_ = nullptr;
  std::size_t bytes_ = 0;
};

/// It must outlive its reservations.
class Budget {
 public:
  explicit Budget(std::size_t capacity_bytes) : capacity_(capacity_bytes) {}
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;

  std::size_t capacity_bytes() const { return capacity_; }
  std::size_t used_bytes() const { return used_; }
  std::size_t free_bytes() const { return capacity_ - used_; }

  std::optional<Reservation> reserve(std::size_t bytes) {
    if (bytes > free_bytes()) return std::nullopt;
    used_ += bytes;
    return Reservation(&used_, bytes);
  }

 private:
  std::size_t capacity_;
  std::size_t used_ = 0;
};

/// Device memory, and its part of the device's budgets.
struct Allocation {
  Buffer buffer;
  Reservation reservation;
  Reservation claim;  ///< If it outlives a job: as a tensor, or as a replica.
};

}  // namespace telemat
