#pragma once

#include <gtest/gtest.h>

#include <stdexcept>
#include <thread>

#include "core/clock.h"
#include "core/error.h"

namespace telemat::testing {

/// The value, or an exception that fails the test.
template <class T>
T must(StatusOr<T> result) {
  if (!result.ok()) throw std::runtime_error(result.status().ToString());
  return *std::move(result);
}

inline void must(const Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

template <class Condition>
bool eventually(Condition condition) {
  using namespace std::chrono_literals;
  const Time deadline = Clock::now() + 30s;
  while (!condition()) {
    if (Clock::now() >= deadline) return condition();
    std::this_thread::sleep_for(2ms);
  }
  return true;
}

template <class T>
std::string reason_in(const StatusOr<T>& result) {
  return reason_of(result.status());
}

}  // namespace telemat::testing
