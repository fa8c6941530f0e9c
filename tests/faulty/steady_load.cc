// Sends self-contained jobs from several threads until standard input ends, and checks each answer.
#include <atomic>
#include <iostream>
#include <thread>

#include "telemat/client.h"

namespace {

constexpr int kSenders = 6;
constexpr int kMostJobsOfASender = 1'000'000;

bool answers_rightly(const telemat::Client& gpu, std::int64_t number, bool as_future) {
  const std::array<std::int64_t, 2> pair{number, 1};
  const telemat::Tensor x = gpu.upload(std::span{pair}, {2});
  const telemat::Tensor y = matmul(x, x);
  const auto got = as_future ? y.get_async<std::int64_t>().get() : y.get<std::int64_t>();
  return got == std::vector{number * number + 1};
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) return 2;
  const telemat::Client gpu{argv[1]};
  std::atomic<int> right = 0;
  std::atomic<int> failed = 0;
  const auto send = [&](const std::stop_token& stop, bool as_futures) {
    for (int i = 0; i < kMostJobsOfASender && !stop.stop_requested(); ++i) {
      try {
        ++(answers_rightly(gpu, i, as_futures) ? right : failed);
      } catch (const telemat::Error& failure) {
        if (failed++ == 0) std::cerr << failure.what() << '\n';
      }
    }
  };
  {
    std::array<std::jthread, kSenders> senders;
    for (int i = 0; i < kSenders; ++i) senders[i] = std::jthread(send, i % 2 == 0);
    std::cin.get();
  }
  std::cout << right << " right " << failed << " failed\n";
  return failed == 0 ? 0 : 1;
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
