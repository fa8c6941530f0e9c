// 32x32 float32 products with known answers, and the loops that send them.
#pragma once

#include <array>
#include <cmath>

#include "bench/crowd.h"

namespace telemat::bench {

/// Neighbouring jobs differ, so an answer that goes to the wrong one is caught.
class SmallProducts {
 public:
  SmallProducts() {
    for (std::size_t row = 0; row < kCount * kLength; ++row) {
      const float* const b = &b_[row / kLength * kElements];
      for (std::size_t column = 0; column < kLength; ++column) {
        double exact = 0;
        for (std::size_t k = 0; k < kLength; ++k) {
          exact += double{a_[row * kLength + k]} * b[k * kLength + column];
        }
        c_[row * kLength + column] = static_cast<float>(exact);
      }
    }
  }

  /// The seconds from recording one job to having its answer.
  double time_one(const Client& gpu, std::size_t job) const {
    std::array<float, kElements> c{};
    const double seconds = wall_seconds([&] { record(gpu, job).get_into(std::span{c}); });
    check(job, c);
    return seconds;
  }

  /// Keeps `in_flight` jobs unanswered, by waiting for the oldest and then sending another.
  void keep_busy(Crowd::Caller& caller, std::size_t in_flight) const {
    struct Sent {
      std::size_t job;
      Crowd::Caller::Clock::time_point at;
      Future<std::vector<float>> answer;
    };
    std::deque<Sent> sent;
    for (std::size_t job = caller.index() * 17; caller.more() || !sent.empty();) {
      for (; caller.more() && sent.size() < in_flight; ++job) {
        const auto now = Crowd::Caller::Clock::now();
        auto answer = record(caller.client(), job).get_async<float>();
        sent.push_back({job, now, std::move(answer)});
      }
      if (sent.empty()) return;
      const std::vector<float> c = sent.front().answer.get();
      caller.done(sent.front().at);
      check(sent.front().job, c);
      sent.pop_front();
    }
  }

  Tensor record(const Client& gpu, std::size_t job) const {
    return matmul(gpu.borrow(matrix(a_, job), {kLength, kLength}),
                  gpu.borrow(matrix(b_, job), {kLength, kLength}));
  }

  void check(std::size_t job, std::span<const float> got) const {
    const std::span<const float> exact = matrix(c_, job);
    int right = 0;  // Counted without a branch, so that it vectorizes and costs the caller little.
    for (std::size_t i = 0; i < kElements; ++i) right += std::abs(got[i] - exact[i]) <= 2e-5F;
    if (right != kElements) require(false, "a small product");
  }

 private:
  static constexpr std::int64_t kLength = 32;
  static constexpr std::size_t kElements = kLength * kLength;
  static constexpr std::size_t kCount = 131;

  static std::span<const float> matrix(const std::vector<float>& all, std::size_t job) {
    return std::span{all}.subspan(job % kCount * kElements, kElements);
  }

  std::vector<float> a_ = random_values<float>(kCount * kElements, 60);
  std::vector<float> b_ = random_values<float>(kCount * kElements, 61);
  std::vector<float> c_ = std::vector<float>(kCount * kElements);
};

}  // namespace telemat::bench
