// A product that is cut by rows must give the bytes of the whole one.
#include <algorithm>
#include <cstring>
#include <random>
#include <thread>

#include "core/shape.h"
#include "server/plan/tiler.h"
#include "tests/support/backends.h"

namespace telemat::testing {
namespace {

struct ProductTypes {
  DType in, out;
  Precision precision = Precision::kFull;
  bool limbs = false;
};

struct ProductSize {
  std::int64_t m, k, n;
};

struct ProductForm {
  bool transpose_a, transpose_b, bias, accumulate;
};

/// Floats have all their digits in use and lie in ±[1/8, 2), so that another order would show.
void fill_with_noise(std::span<std::byte> bytes, DType dtype) {
  const std::size_t size = size_of(dtype);
  const int bits = static_cast<int>(8 * size);
  int exponent_bits = 8;
  if (dtype == DType::kFloat16) exponent_bits = 5;
  if (dtype == DType::kFloat64) exponent_bits = 11;
  const int digits = is_float(dtype) ? bits - 1 - exponent_bits : 0;
  const std::uint64_t exponent = ((std::uint64_t{1} << exponent_bits) - 4) << digits;
  std::mt19937_64 random(1);
  for (std::size_t at = 0; at < bytes.size(); at += size) {
    std::uint64_t value = random();
    if (is_float(dtype)) value = (value | exponent) & ~(std::uint64_t{1} << (bits - 2));
    std::memcpy(&bytes[at], &value, size);
  }
}

/// Both operands lie in one buffer: a, then b.
Launch whole_product(ProductTypes types, ProductSize size, ProductForm form) {
  const auto [m, k, n] = size;
  const std::int64_t b = round_up(m * k, kBufferAlignment);
  Launch launch{
      ProductKernel{.precision = types.precision, .accumulate = form.accumulate, .whole_rows = m},
      {m, n, k},
      {{types.in, 0, form.transpose_a ? Shape{1, 0, m} : Shape{k, 0, 1}},
       {types.in, b, form.transpose_b ? Shape{0, k, 1} : Shape{0, 1, n}}},
      {types.out, 0, {n, 1, 0}}};
  if (types.limbs) std::get<ProductKernel>(launch.kernel).limb_span = form.bias ? k : k / 2;
  if (form.bias) launch.inputs.push_back({types.out, 0, {0, 1, 0}});
  return launch;
}

class RowPieces : public BackendTest {
 protected:
  static constexpr Stream kStream = Stream::kCompute0;

  bool on_gpu() const { return GetParam() == "cuda"; }
  std::size_t memory_bytes() const override {
    return on_gpu() ? std::size_t{2} << 30 : kMemoryBytes;
  }
  void start(Devices devices) override { device_ = std::move(devices.front()); }

  std::vector<ProductSize> sizes() const {
    if (!on_gpu()) return {{512, 1100, 32}, {769, 33, 65}, {1030, 270, 40}};
    return {{4096, 4096, 4096}, {8192, 1024, 8192}, {100'000, 768, 64},
            {4099, 1001, 1203}, {512, 65'536, 128}, {1100, 32'769, 32},
            {2304, 8192, 1280}, {300'001, 16, 40},  {768, 16'384, 768}};
  }

  void wait() {
    const std::unique_ptr<Event> event = must(device_->record(kStream));
    while (!must(event->reached())) std::this_thread::yield();
  }

  Buffer noise(std::int64_t elements, DType dtype) {
    const std::size_t size = elements * size_of(dtype);
    const Buffer host = must(device_->allocate_pinned(size));
    fill_with_noise({host.get(), size}, dtype);
    Buffer buffer = must(device_->allocate(size));
    must(device_->copy(kStream, buffer.get(), host.get(), size));
    wait();
    return buffer;
  }

  void run(const Launch& launch, std::span<const std::byte* const> inputs, std::byte* output) {
    const auto launchable = device_->prepare(launch, {"a"});
    while (!must(launchable->ready())) std::this_thread::yield();
    const Buffer scratch = must(device_->allocate(launchable->scratch_bytes() + 1));
    must(launchable->run(kStream, {inputs.first(launch.inputs.size()), output, scratch.get()}));
    wait();
  }

  void check(ProductTypes types) {
    if (types.limbs && device_->rates().limb_multiprocessors == 0) GTEST_SKIP() << "needs Hopper";
    std::int64_t operand_elements = 0;
    std::int64_t result_elements = 0;
    for (const auto [m, k, n] : sizes()) {
      operand_elements = std::max(operand_elements, round_up(m * k, kBufferAlignment) + k * n);
      result_elements = std::max(result_elements, m * n);
    }
    const Buffer operands = noise(operand_elements, types.in);
    const Buffer addends = noise(result_elements, types.out);
    const std::array<const std::byte*, 3> inputs{operands.get(), operands.get(), addends.get()};
    const std::size_t room = result_elements * size_of(types.out);
    const Buffer output = must(device_->allocate(room));
    const Buffer expected = must(device_->allocate_pinned(room));
    const Buffer got = must(device_->allocate_pinned(room));

    for (const ProductSize size : sizes()) {
      const std::size_t bytes = size.m * size.n * size_of(types.out);
      const auto compute = [&](const Launch& whole, const std::vector<Tile>& cuts, std::byte* to) {
        must(device_->copy(kStream, output.get(), addends.get(), bytes));
        for (const Tile& rows : cuts) run(restricted(whole, 0, rows), inputs, output.get());
        must(device_->copy(kStream, to, output.get(), bytes));
        wait();
      };
      // The smallest piece, then equal ones, and the last with whatever is over.
      std::vector<Tile> cuts{{0, kGranule}};
      const std::int64_t step = round_up(size.m / 4, kGranule);
      while (cuts.back().end() + step + kGranule <= size.m)
        cuts.push_back({cuts.back().end(), step});
      cuts.push_back({cuts.back().end(), size.m - cuts.back().end()});

      for (const ProductForm form :
           {ProductForm{false, false, false, false}, ProductForm{false, true, true, false},
            ProductForm{true, false, true, false}, ProductForm{true, true, false, true}}) {
        const Launch whole = whole_product(types, size, form);
        compute(whole, {{0, size.m}}, expected.get());
        compute(whole, cuts, got.get());
        EXPECT_EQ(std::memcmp(got.get(), expected.get(), bytes), 0)
            << "m " << size.m << ", k " << size.k << ", n " << size.n << ", transposes "
            << form.transpose_a << form.transpose_b;
      }
    }
  }

  std::unique_ptr<Device> device_;
};

TEST_P(RowPieces, OfFloat16) { check({DType::kFloat16, DType::kFloat16}); }
TEST_P(RowPieces, OfFloat16ToFloat32) { check({DType::kFloat16, DType::kFloat32}); }
TEST_P(RowPieces, OfBFloat16) { check({DType::kBFloat16, DType::kBFloat16}); }
TEST_P(RowPieces, OfFloat32) { check({DType::kFloat32, DType::kFloat32}); }
TEST_P(RowPieces, OfTf32) { check({DType::kFloat32, DType::kFloat32, Precision::kTf32}); }
TEST_P(RowPieces, OfBFloat16Limbs) {
  check({DType::kFloat32, DType::kFloat32, Precision::kFull, true});
}
TEST_P(RowPieces, OfFloat16Limbs) {
  check({DType::kFloat32, DType::kFloat32, Precision::kFast, true});
}
TEST_P(RowPieces, OfFloat64) { check({DType::kFloat64, DType::kFloat64}); }
TEST_P(RowPieces, OfInt8ToInt32) { check({DType::kInt8, DType::kInt32}); }
TEST_P(RowPieces, OfInt32) { check({DType::kInt32, DType::kInt32}); }

TELEMAT_ON_EVERY_BACKEND(RowPieces);

}  // namespace
}  // namespace telemat::testing
