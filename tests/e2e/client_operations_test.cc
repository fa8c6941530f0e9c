// Each operation of the C++ client reaches the server as itself. Their arithmetic is tested
// against NumPy elsewhere.
#include <cmath>

#include "tests/e2e/client_fixture.h"

namespace telemat::testing {
namespace {

using Ints = std::vector<std::int64_t>;
using Doubles = std::vector<double>;

template <class A, class B>
concept Addable = requires(A a, B b) { a + b; };

static_assert(std::same_as<decltype(sqrt(2.0)), double> && std::same_as<decltype(abs(-1)), int>);
static_assert(std::same_as<decltype(isnan(exp(log(tanh(1.0F))))), bool>);
static_assert(DType::kBool != DType::kInt8 && Number{1.0} == Number{1.0});
static_assert(Addable<Tensor, Number> && Addable<std::size_t, const Tensor&>);
static_assert(!Addable<Number, Number> && !Addable<Tensor, DType> && !Addable<Tensor, int*>);
static_assert(!std::is_constructible_v<bool, Tensor>);

class ClientOperations : public ClientFixture {
 protected:
  Tensor indices(const Ints& values, Shape shape) {
    return gpu().upload(std::span{values}, std::move(shape));
  }
};

/// Such as "101".
std::string truths(const Tensor& tensor) {
  std::string text;
  for (const bool truth : tensor.get<bool>()) text += truth ? '1' : '0';
  return text;
}

TEST_P(ClientOperations, Arithmetic) {
  const Tensor x = upload({1, 4, 16}, {3});
  EXPECT_EQ((x + x).get<float>(), (Floats{2, 8, 32}));
  EXPECT_EQ((1 - x).get<float>(), (Floats{0, -3, -15}));
  EXPECT_EQ((x * Number{0.5}).get<float>(), (Floats{0.5, 2, 8}));
  EXPECT_EQ((16U / x).get<float>(), (Floats{16, 4, 1}));
  EXPECT_EQ(power(2, indices({0, 3}, {2})).get<std::int64_t>(), (Ints{1, 8}));
  EXPECT_EQ(minimum(maximum(x, 2), 5).get<float>(), (Floats{2, 4, 5}));
  EXPECT_EQ((-sqrt(abs(-x))).get<float>(), (Floats{-1, -2, -4}));
  const Tensor two = upload({2}, {});
  EXPECT_FLOAT_EQ(exp(two).item<float>(), std::exp(2.0F));
  EXPECT_FLOAT_EQ(log(two).item<float>(), std::log(2.0F));
  EXPECT_FLOAT_EQ(tanh(two).item<float>(), std::tanh(2.0F));
  EXPECT_EQ(astype(x * 20, DType::kUInt8).get<std::uint8_t>(),
            (std::vector<std::uint8_t>{20, 80, 255}));
}

TEST_P(ClientOperations, ComparisonsAndLogic) {
  const Tensor x = upload({1, 2, 3}, {3});
  EXPECT_EQ(truths(concatenate({x == 2, x != 2, x < 2})), "010101100");
  EXPECT_EQ(truths(concatenate({x <= 2, x > 2, x >= 2, 2 > x})), "110001011100");
  EXPECT_EQ(truths(concatenate({x > 1 && x < 3, x < 2 || x > 2, !(x - 1)})), "010101100");
  EXPECT_EQ(truths(isnan(sqrt(x - 2))), "100");
  EXPECT_EQ(where(x > 1, x, -1).get<float>(), (Floats{-1, 2, 3}));
  EXPECT_EQ(where(x > 1, 1, 0).get<std::int64_t>(), (Ints{0, 1, 1}));
}

TEST_P(ClientOperations, Shapes) {
  const Tensor x = upload(ramp(6), {2, 3});
  EXPECT_EQ(transpose(reshape(x, {-1, 2})).get<float>(), (Floats{0, 2, 4, 1, 3, 5}));
  EXPECT_EQ(slice(x, {{.start = -1}, {.step = -2}}).get<float>(), (Floats{5, 3}));
  EXPECT_EQ(broadcast_to(upload({1, 2}, {2}), {2, 2}).get<float>(), (Floats{1, 2, 1, 2}));
  EXPECT_EQ(expand_dims(x, -1).shape(), (Shape{2, 3, 1}));
  EXPECT_EQ(expand_dims(x, -3).shape(), (Shape{1, 2, 3}));
  EXPECT_EQ(squeeze(expand_dims(x, 1), -2).shape(), (Shape{2, 3}));
  EXPECT_EQ(concatenate({x, upload({8, 9}, {2, 1})}, 1).get<float>(),
            (Floats{0, 1, 2, 8, 3, 4, 5, 9}));
}

TEST_P(ClientOperations, Indexing) {
  const Tensor x = upload({5, 9, 5, 1, 0, 7}, {2, 3});
  EXPECT_EQ(take(x, indices({-1, 0}, {2}), 1).get<float>(), (Floats{5, 5, 7, 1}));
  EXPECT_EQ(take(x, indices({5, 1}, {2})).get<float>(), (Floats{7, 9}));
  EXPECT_EQ(take_along_axis(x, indices({1, 0}, {2, 1}), 1).get<float>(), (Floats{9, 1}));
  EXPECT_EQ(segment_sum(x, indices({1, 1}, {2}), 2).get<float>(), (Floats{0, 0, 0, 6, 9, 12}));
  EXPECT_EQ(topk(x, 2).values.get<float>(), (Floats{9, 5, 7, 1}));
  EXPECT_EQ(topk(x, 2).indices.get<std::int64_t>(), (Ints{1, 0, 2, 0}));
  EXPECT_EQ(topk(x, 1, {.axis = 0, .smallest = true}).values.get<float>(), (Floats{1, 0, 5}));
  EXPECT_EQ(reason_from([&] { take(x, indices({6}, {1})).get<float>(); }), "INDEX_OUT_OF_RANGE");
}

TEST_P(ClientOperations, Creation) {
  EXPECT_EQ(gpu().full({2}, 7).get<std::int64_t>(), (Ints{7, 7}));
  EXPECT_EQ(gpu().full({2}, 7, DType::kFloat32).get<float>(), (Floats{7, 7}));
  EXPECT_EQ(gpu().full({2, 2}, upload({1, 2}, {2})).get<float>(), (Floats{1, 2, 1, 2}));
  EXPECT_EQ(gpu().zeros({2}).get<double>(), (Doubles{0, 0}));
  EXPECT_EQ(truths(gpu().ones({2}, DType::kBool)), "11");
  EXPECT_EQ(gpu().eye(2).get<double>(), (Doubles{1, 0, 0, 1}));
  EXPECT_EQ(truths(gpu().eye(2, {.columns = 3, .diagonal = 1, .dtype = DType::kBool})), "010001");
  EXPECT_EQ(gpu().arange(std::size_t{3}).get<std::int64_t>(), (Ints{0, 1, 2}));
  EXPECT_EQ(gpu().arange(1, 0, Number{-0.5}).get<double>(), (Doubles{1, 0.5}));
  EXPECT_EQ(gpu().arange(2, 4, 1, DType::kFloat32).get<float>(), (Floats{2, 3}));

  const Doubles uniform = gpu().uniform({1000}, 1).get<double>();
  EXPECT_TRUE(std::ranges::all_of(uniform, [](double x) { return x >= 0 && x < 1; }));
  EXPECT_EQ(gpu().uniform({1000}, 1).get<double>(), uniform);
  EXPECT_NE(gpu().uniform({1000}, 2).get<double>(), uniform);
  EXPECT_NEAR(stddev(gpu().normal({10'000}, 1, DType::kFloat32)).item<float>(), 1, 0.05);
}

TEST_P(ClientOperations, MistakesAreCaughtAtOnce) {
  const Tensor x = upload(ramp(6), {2, 3});
  const Tensor foreign = Client(address_).zeros({2, 3});
  EXPECT_EQ(reason_from([&] { add(1, 2); }), "BAD_REQUEST");
  EXPECT_EQ(reason_from([&] { concatenate({}); }), "BAD_REQUEST");
  EXPECT_EQ(reason_from([&] { where(x, 0, foreign); }), "BAD_REQUEST");
  EXPECT_EQ(reason_from([&] { gpu().full({2, 3}, foreign); }), "BAD_REQUEST");
  EXPECT_EQ(reason_from([&] { gpu().arange(sum(x)); }), "BAD_REQUEST");
  EXPECT_EQ(reason_from([&] { topk(Tensor(), 1); }), "BAD_REQUEST");
  EXPECT_EQ(reason_from([&] { multiply(x, UINT64_MAX); }), "BAD_VALUE");
  EXPECT_EQ(reason_from([&] { astype(x, DType::kInt8) + 300; }), "BAD_VALUE");
  EXPECT_EQ(reason_from([&] { slice(x, {{.step = 0}}); }), "BAD_VALUE");
  EXPECT_EQ(reason_from([&] { topk(x, 4); }), "BAD_VALUE");
  EXPECT_EQ(reason_from([&] { gpu().arange(0, 1, 0); }), "BAD_VALUE");
  EXPECT_EQ(reason_from([&] { -(x > 0); }), "BAD_DTYPE");
  EXPECT_EQ(reason_from([&] { take(x, x); }), "BAD_DTYPE");
  EXPECT_EQ(reason_from([&] { gpu().uniform({2}, 1, DType::kInt32); }), "BAD_DTYPE");
  EXPECT_EQ(reason_from([&] { expand_dims(x, 3); }), "BAD_AXIS");
  EXPECT_EQ(reason_from([&] { expand_dims(x, -4); }), "BAD_AXIS");
  EXPECT_EQ(reason_from([&] { squeeze(x, 2); }), "BAD_AXIS");
  EXPECT_EQ(reason_from([&] { squeeze(x, 0); }), "SHAPE_MISMATCH");
  EXPECT_EQ(reason_from([&] { reshape(x, {4, -1}); }), "SHAPE_MISMATCH");
  EXPECT_EQ(reason_from([&] { broadcast_to(x, {3}); }), "SHAPE_MISMATCH");
  EXPECT_EQ(reason_from([&] { concatenate({x, transpose(x)}); }), "SHAPE_MISMATCH");
  EXPECT_EQ(reason_from([&] { segment_sum(x, indices({0}, {1}), 1); }), "SHAPE_MISMATCH");
  EXPECT_EQ(reason_from([&] { gpu().eye(-1); }), "BAD_SHAPE");
  EXPECT_EQ(engine_->status().leases, 0);
}

TEST_P(ClientOperations, ExplainingRunsAndChangesNothing) {
  const Floats values = ramp(600'000);
  const Tensor doubled = gpu().borrow(std::span{values}, {600'000}) * 2;
  const Tensor top = max(doubled);
  EXPECT_GE(launches_of("max", gpu().explain(top, doubled)), 1);
  EXPECT_GE(gpu().explain(top).devices.at(0).kept_bytes, values.size() * sizeof(float));
  EXPECT_GE(launches_of("multiply", gpu().explain_put("w", doubled)), 1);
  EXPECT_EQ(jobs_, 0);
  EXPECT_EQ(used_bytes(), 0);
  EXPECT_TRUE(gpu().list().empty());

  EXPECT_EQ(top.item<float>(), 1'199'998);
  EXPECT_TRUE(gpu().explain(doubled).kernels.empty());
}

TELEMAT_ON_EVERY_BACKEND(ClientOperations);

}  // namespace
}  // namespace telemat::testing
