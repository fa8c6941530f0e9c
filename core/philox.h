// The random numbers of both backends: Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011). NVRTC
// reads this file too, so it includes nothing.
#pragma once

namespace telemat::philox {

using Bits = unsigned long long;

/// Four 32-bit words, the first in the low half of `low`.
struct Block {
  Bits low, high;
};

constexpr Block scramble(Block counter, Bits key) {
  unsigned words[4] = {static_cast<unsigned>(counter.low), static_cast<unsigned>(counter.low >> 32),
                       static_cast<unsigned>(counter.high),
                       static_cast<unsigned>(counter.high >> 32)};
  auto key_low = static_cast<unsigned>(key);
  auto key_high = static_cast<unsigned>(key >> 32);
  for (int round = 0; round < 10; ++round) {
    const Bits first = Bits{0xD2511F53U} * words[0];
    const Bits second = Bits{0xCD9E8D57U} * words[2];
    words[0] = static_cast<unsigned>(second >> 32) ^ words[1] ^ key_low;
    words[1] = static_cast<unsigned>(second);
    words[2] = static_cast<unsigned>(first >> 32) ^ words[3] ^ key_high;
    words[3] = static_cast<unsigned>(first);
    key_low += 0x9E3779B9U;
    key_high += 0xBB67AE85U;
  }
  return {words[0] | Bits{words[1]} << 32, words[2] | Bits{words[3]} << 32};
}

/// The top `digits` bits as a fraction of 1.
constexpr double fraction(Bits bits, int digits) {
  return static_cast<double>(bits >> (64 - digits)) / static_cast<double>(Bits{1} << digits);
}

/// Exact in a type with `digits` significant bits, so that it never rounds up to 1.
constexpr double uniform(Bits position, Bits seed, int digits) {
  return fraction(scramble({position, 0}, seed).low, digits);
}

/// A normal number is sqrt(-2 log(radial)) cos(2 pi turns) in float64, rounded to its dtype.
struct Polar {
  double radial, turns;
};

constexpr Polar polar(Bits position, Bits seed) {
  const Block block = scramble({position, 1}, seed);
  return {1 - fraction(block.low, 53), fraction(block.high, 53)};
}

}  // namespace telemat::philox
