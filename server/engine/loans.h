#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <vector>

#include "server/plan/plan.h"

namespace telemat {

/// Counts the pinned memory that is held for as long as a peer takes to read it. Such loans get
/// half of a device's pool, so readers that have stopped leave the rest moving. Thread-safe.
class Loans {
  struct Repay {
    std::size_t bytes;
    void operator()(std::atomic<std::size_t>* lent) const { *lent -= bytes; }
  };

 public:
  /// It must not outlive the Loans.
  using Loan = std::unique_ptr<std::atomic<std::size_t>, Repay>;

  Loans(std::size_t devices, std::size_t pool_bytes)
      : most_bytes_(pool_bytes / 2), lent_bytes_(devices) {}

  /// Null if too much is out already.
  Loan take(std::size_t device, std::size_t size_bytes) {
    const std::size_t bytes = allocated_size(size_bytes);
    Loan loan(&lent_bytes_[device], Repay{bytes});
    if (loan->fetch_add(bytes) + bytes > most_bytes_) loan.reset();
    return loan;
  }

 private:
  std::size_t most_bytes_;
  std::vector<std::atomic<std::size_t>> lent_bytes_;
};

}  // namespace telemat
