// An RGBA image over a white page, in shades of grey.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <random>

#include "client/examples/examples.h"

namespace examples {
namespace {

using telemat::DType;
using telemat::Tensor;

constexpr std::int64_t kHeight = 480;
constexpr std::int64_t kWidth = 640;
constexpr std::array kLuma{0.299F, 0.587F, 0.114F};

/// The channels are read in place, and the whole formula is one pass over the image.
Tensor to_grey(const Tensor& image) {
  const auto channel = [&](std::int64_t c) {
    return astype(squeeze(slice(image, {{}, {}, {c, c + 1}}), 2), DType::kFloat32);
  };
  return astype((kLuma[0] * channel(0) + kLuma[1] * channel(1) + kLuma[2] * channel(2) - 255) *
                        (channel(3) / 255) +
                    255.5,
                DType::kUInt8);
}

}  // namespace

bool grey(const telemat::Client& gpu) {
  std::vector<std::uint8_t> pixels(kHeight * kWidth * 4);
  std::mt19937 bits(1);
  std::ranges::generate(pixels, [&] { return static_cast<std::uint8_t>(bits()); });
  const std::vector<std::uint8_t> shades =
      to_grey(gpu.borrow(std::span{pixels}, {kHeight, kWidth, 4})).get<std::uint8_t>();

  double worst = 0;
  for (std::size_t i = 0; i < shades.size(); ++i) {
    const std::uint8_t* pixel = &pixels[4 * i];
    double luma = 0;
    for (std::size_t c = 0; c < kLuma.size(); ++c) luma += double{kLuma[c]} * pixel[c];
    const double opacity = pixel[3] / 255.0;
    worst = std::max(worst, std::abs(luma * opacity + 255 * (1 - opacity) - shades[i]));
  }
  std::printf("%zu pixels, each within %.2f of its exact shade\n", shades.size(), worst);
  return worst <= 0.501;
}

}  // namespace examples
