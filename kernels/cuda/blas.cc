#include "kernels/cuda/blas.h"

#include <algorithm>
#include <array>
#include <limits>

#include "absl/strings/str_join.h"
#include "core/promotion.h"
#include "core/shape.h"

namespace telemat::cuda {
namespace {

constexpr std::int64_t kLongestBatch = 65535;
constexpr std::int64_t kLargestSize = std::numeric_limits<int>::max();
constexpr std::int64_t kBiasAlignment = 16;
constexpr std::int64_t kPieceRows = 256;

/// 128 * 128 * k stays within int32 up to here. Beyond it, the library may saturate.
constexpr std::int64_t kLongestInt8Sum = 131071;

cudaDataType data_type(DType dtype) {
  switch (dtype) {
    case DType::kInt8:
      return CUDA_R_8I;
    case DType::kInt32:
      return CUDA_R_32I;
    case DType::kFloat16:
      return CUDA_R_16F;
    case DType::kBFloat16:
      return CUDA_R_16BF;
    case DType::kFloat64:
      return CUDA_R_64F;
    default:
      return CUDA_R_32F;
  }
}

DType scale_dtype(DType input) {
  if (input == DType::kInt8) return DType::kInt32;
  return input == DType::kFloat64 ? input : DType::kFloat32;
}

cublasComputeType_t compute_type(const Launch& launch) {
  const DType input = launch.inputs[0].dtype;
  if (input == DType::kInt8) return CUBLAS_COMPUTE_32I;
  if (input == DType::kFloat64) return CUBLAS_COMPUTE_64F;
  const Precision precision = std::get<ProductKernel>(launch.kernel).precision;
  return input == DType::kFloat32 && precision == Precision::kTf32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                                   : CUBLAS_COMPUTE_32F;
}

/// 0 unless the product may be cut by rows and its order of sums matters, as that of integers does
/// not.
std::int64_t rows_to_sum_as(const Launch& launch) {
  return is_float(launch.inputs[0].dtype) ? std::get<ProductKernel>(launch.kernel).whole_rows : 0;
}

Launch with_rows(Launch launch, std::int64_t rows) {
  launch.shape.end()[-3] = rows;
  return launch;
}

/// The batch axis that the library walks, if any. We loop over the others.
std::optional<std::size_t> library_axis(const Product& p) {
  std::optional<std::size_t> best;
  for (std::size_t axis = 0; axis < p.batch.size(); ++axis) {
    // The library documents no meaning for a negative stride.
    if (std::min(p.a.batch_strides[axis], p.b.batch_strides[axis]) < 0) continue;
    if (p.batch[axis] <= kLongestBatch && p.batch[axis] > (best ? p.batch[*best] : 1)) best = axis;
  }
  return best;
}

/// The alignment in bytes that every matrix of the batch has.
std::uint32_t alignment(const Layout& layout, const MatrixLayout& matrix) {
  std::uint64_t bits = kBufferAlignment | offset_bytes(layout);
  for (const std::int64_t stride : matrix.batch_strides) bits |= stride * size_of(layout.dtype);
  return static_cast<std::uint32_t>(bits & -bits);
}

/// On Hopper, algorithm 66 of cuBLAS 13.1 drops the tail of k when its splits do not divide k, and
/// misreads a leading dimension over 2 GiB (NVIDIA's issue 6580689). A negative count of splits
/// leaves it to the kernel to deal out k by the number of tiles (stream-K), and so of rows.
bool is_sound(const cublasLtMatmulAlgo_t& algorithm, const Launch& launch, const Product& p) {
  const auto read = [&](cublasLtMatmulAlgoConfigAttributes_t attribute, std::int32_t& value) {
    std::size_t written = 0;
    return cublasLtMatmulAlgoConfigGetAttribute(&algorithm, attribute, &value, sizeof value,
                                                &written) == CUBLAS_STATUS_SUCCESS;
  };
  std::int32_t id = 0;
  std::int32_t splits = 0;
  if (!read(CUBLASLT_ALGO_CONFIG_ID, id) || !read(CUBLASLT_ALGO_CONFIG_SPLITK_NUM, splits)) {
    return false;
  }
  if (splits < 0 && rows_to_sum_as(launch) != 0) return false;
  const std::int64_t leading = std::max(
      {p.a.row_stride, p.a.column_stride, p.b.row_stride, p.b.column_stride, p.c.row_stride, p.k});
  const bool too_wide = leading * size_of(launch.output.dtype) > std::size_t{kLargestSize};
  return id != 66 || (!too_wide && (splits <= 1 || p.k % splits == 0));
}

/// Whether the library's bias would give the bits of a separate addition. It adds before it rounds
/// to a 16-bit output, and it promises no order between the bias and what the output holds.
bool bias_suits_blas(const Launch& launch) {
  const DType dtype = launch.output.dtype;
  return launch.inputs.size() > 2 && (dtype == DType::kFloat32 || dtype == DType::kFloat64) &&
         offset_bytes(launch.inputs[2]) % kBiasAlignment == 0 &&
         !std::get<ProductKernel>(launch.kernel).accumulate;
}

/// Joins the axes that an in-place map, whose output is its first input, can walk as one.
void join_axes(Launch& map) {
  for (std::size_t axis = map.shape.size() - 1; axis > 0; --axis) {
    const std::int64_t length = map.shape[axis];
    const auto continues = [&](const Layout& input) {
      return input.strides[axis - 1] == input.strides[axis] * length;
    };
    if (length > 1 && map.shape[axis - 1] > 1 && !std::ranges::all_of(map.inputs, continues)) {
      continue;
    }
    const auto gone = static_cast<std::ptrdiff_t>(length == 1 ? axis : axis - 1);
    map.shape[axis - 1] = map.shape[axis] = map.shape[axis - 1] * length;
    map.shape.erase(map.shape.begin() + gone);
    for (Layout& input : map.inputs) input.strides.erase(input.strides.begin() + gone);
  }
  map.output = map.inputs[0];
}

}  // namespace

Status check(cublasStatus_t result, const char* doing) {
  if (result == CUBLAS_STATUS_SUCCESS) return OkStatus();
  return error(result == CUBLAS_STATUS_ALLOC_FAILED ? reason::kOutOfMemory : reason::kInternalError,
               "cuBLASLt failed while ", doing, ": ", cublasLtGetStatusString(result));
}

bool suits_blas(const Launch& launch) {
  const Product p(launch);
  const auto a = blas_layout(p.a, p.m, p.k);
  const auto b = blas_layout(p.b, p.k, p.n);
  if (is_small_product(p.m, p.n, p.k) || !a || !b ||
      std::max({p.m, rows_to_sum_as(launch), p.n, p.k, a->leading, b->leading, p.c.row_stride}) >
          kLargestSize) {
    return false;
  }
  if (is_float(launch.inputs[0].dtype)) return true;
  return launch.inputs[0].dtype == DType::kInt8 && launch.output.dtype == DType::kInt32 &&
         !a->transposed && b->transposed && p.k <= kLongestInt8Sum &&
         !std::get<ProductKernel>(launch.kernel).accumulate;
}

std::string blas_key(const Launch& launch) {
  std::string key = absl::StrCat(compute_type(launch), ":", rows_to_sum_as(launch), ":",
                                 absl::StrJoin(launch.shape, ","));
  for (const Layout* layout : {&launch.inputs[0], &launch.inputs[1], &launch.output}) {
    absl::StrAppend(&key, ":", data_type(layout->dtype), "@",
                    offset_bytes(*layout) % kBufferAlignment, ",",
                    absl::StrJoin(layout->strides, ","));
  }
  if (bias_suits_blas(launch)) key += ":bias";
  return key;
}

/// The library is column-major, so it is asked for c' = b' a': its first operand is our b.
Status BlasProduct::describe(const Launch& launch) {
  const char* doing = "describing a product";
  const Product p(launch);
  const DType input = launch.inputs[0].dtype;
  const std::optional<std::size_t> axis = library_axis(p);
  const auto matrix = [&](cublasLtMatrixLayout_t& out, DType dtype, const MatrixLayout& layout,
                          std::int64_t rows, std::int64_t columns, BlasLayout stored) -> Status {
    if (!stored.transposed) std::swap(rows, columns);
    RETURN_IF_ERROR(check(
        cublasLtMatrixLayoutCreate(&out, data_type(dtype), rows, columns, stored.leading), doing));
    if (!axis) return OkStatus();
    const auto count = static_cast<std::int32_t>(p.batch[*axis]);
    const std::int64_t stride = layout.batch_strides[*axis];
    RETURN_IF_ERROR(check(cublasLtMatrixLayoutSetAttribute(out, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
                                                           &count, sizeof count),
                          doing));
    return check(cublasLtMatrixLayoutSetAttribute(out, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                                  &stride, sizeof stride),
                 doing);
  };
  const auto transpose = [&](cublasLtMatmulDescAttributes_t which, BlasLayout stored) {
    const cublasOperation_t how = stored.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    return check(cublasLtMatmulDescSetAttribute(operation_, which, &how, sizeof how), doing);
  };
  const BlasLayout a = blas_layout(p.a, p.m, p.k).value();
  const BlasLayout b = blas_layout(p.b, p.k, p.n).value();
  RETURN_IF_ERROR(check(
      cublasLtMatmulDescCreate(&operation_, compute_type(launch), data_type(scale_dtype(input))),
      doing));
  RETURN_IF_ERROR(transpose(CUBLASLT_MATMUL_DESC_TRANSA, b));
  RETURN_IF_ERROR(transpose(CUBLASLT_MATMUL_DESC_TRANSB, a));
  RETURN_IF_ERROR(matrix(a_, input, p.a, p.m, p.k, a));
  RETURN_IF_ERROR(matrix(b_, input, p.b, p.k, p.n, b));
  return matrix(c_, launch.output.dtype, p.c, p.m, p.n, {false, p.c.row_stride});
}

bool BlasProduct::supports(cublasLtHandle_t handle, const cublasLtMatmulAlgo_t& algorithm) const {
  cublasLtMatmulHeuristicResult_t verdict{};
  return cublasLtMatmulAlgoCheck(handle, operation_, b_, a_, c_, c_, &algorithm, &verdict) ==
             CUBLAS_STATUS_SUCCESS &&
         verdict.state == CUBLAS_STATUS_SUCCESS && verdict.workspaceSize <= kBlasWorkspaceBytes;
}

/// Tries the smallest piece and the smallest last piece, since a piece has no other to turn to.
StatusOr<bool> BlasProduct::suits_pieces(cublasLtHandle_t handle, const Launch& whole,
                                         const cublasLtMatmulAlgo_t& algorithm) {
  const std::int64_t all = rows_to_sum_as(whole);
  if (all < 2 * kPieceRows) return true;
  for (const std::int64_t rows : {kPieceRows, kPieceRows + all % kPieceRows}) {
    BlasProduct piece;
    RETURN_IF_ERROR(piece.describe(with_rows(whole, rows)));
    if (!piece.supports(handle, algorithm)) return false;
  }
  return true;
}

/// The algorithm stays that of the plain product, so that the sums do too.
Status BlasProduct::try_to_add_bias(cublasLtHandle_t handle) {
  const auto set = [&](cublasLtEpilogue_t epilogue) {
    return check(cublasLtMatmulDescSetAttribute(operation_, CUBLASLT_MATMUL_DESC_EPILOGUE,
                                                &epilogue, sizeof epilogue),
                 "describing a bias");
  };
  RETURN_IF_ERROR(set(CUBLASLT_EPILOGUE_BIAS));
  adds_bias_ = supports(handle, algorithm_);
  return adds_bias_ ? OkStatus() : set(CUBLASLT_EPILOGUE_DEFAULT);
}

StatusOr<std::shared_ptr<const BlasProduct>> BlasProduct::choose(cublasLtHandle_t handle,
                                                                 const Launch& launch) {
  const std::int64_t rows = rows_to_sum_as(launch);
  if (rows == 0 || rows == Product(launch).m) return choose_for_whole(handle, launch);
  ASSIGN_OR_RETURN(auto whole, choose_for_whole(handle, with_rows(launch, rows)));
  if (whole == nullptr) return whole;
  auto piece = std::make_shared<BlasProduct>();
  RETURN_IF_ERROR(piece->describe(launch));
  piece->algorithm_ = whole->algorithm_;
  if (!piece->supports(handle, piece->algorithm_)) {
    return error(reason::kInternalError, "cuBLASLt cannot run ", Product(launch).m,
                 " rows of a product as it runs all ", rows,
                 "; send the job after its operands have arrived");
  }
  if (whole->adds_bias_) RETURN_IF_ERROR(piece->try_to_add_bias(handle));
  return {std::move(piece)};
}

StatusOr<std::shared_ptr<const BlasProduct>> BlasProduct::choose_for_whole(cublasLtHandle_t handle,
                                                                           const Launch& launch) {
  const char* doing = "choosing an algorithm";
  auto product = std::make_shared<BlasProduct>();
  RETURN_IF_ERROR(product->describe(launch));
  const Product p(launch);

  cublasLtMatmulPreferenceOpaque_t preference;
  RETURN_IF_ERROR(check(cublasLtMatmulPreferenceInit(&preference), doing));
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    return check(cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof value),
                 doing);
  };
  const std::uint32_t out_alignment = alignment(launch.output, p.c);
  RETURN_IF_ERROR(prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kBlasWorkspaceBytes));
  RETURN_IF_ERROR(
      prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment(launch.inputs[1], p.b)));
  RETURN_IF_ERROR(
      prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment(launch.inputs[0], p.a)));
  RETURN_IF_ERROR(prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, out_alignment));
  RETURN_IF_ERROR(prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, out_alignment));

  // The other schemes keep partial sums in the output's type, which may be float16.
  for (const std::uint32_t schemes :
       {CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE, CUBLASLT_REDUCTION_SCHEME_NONE}) {
    RETURN_IF_ERROR(prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, schemes));
    std::array<cublasLtMatmulHeuristicResult_t, 8> candidates{};
    int count = 0;
    const cublasStatus_t result = cublasLtMatmulAlgoGetHeuristic(
        handle, product->operation_, product->b_, product->a_, product->c_, product->c_,
        &preference, candidates.size(), candidates.data(), &count);
    if (result == CUBLAS_STATUS_NOT_SUPPORTED) break;
    RETURN_IF_ERROR(check(result, doing));
    for (const auto& candidate : std::span{candidates}.first(count)) {
      if (candidate.state != CUBLAS_STATUS_SUCCESS || !is_sound(candidate.algo, launch, p))
        continue;
      ASSIGN_OR_RETURN(const bool divisible, suits_pieces(handle, launch, candidate.algo));
      if (!divisible) continue;
      product->algorithm_ = candidate.algo;
      if (bias_suits_blas(launch)) RETURN_IF_ERROR(product->try_to_add_bias(handle));
      return {std::move(product)};
    }
  }
  return std::shared_ptr<const BlasProduct>();
}

BlasProduct::~BlasProduct() {
  for (cublasLtMatrixLayout_t layout : {a_, b_, c_}) {
    if (layout != nullptr) cublasLtMatrixLayoutDestroy(layout);
  }
  if (operation_ != nullptr) cublasLtMatmulDescDestroy(operation_);
}

std::optional<Launch> BlasProduct::remainder(const Launch& launch) const {
  // The floor is always left over, because the library's ReLU does not promise to keep NaN.
  Launch rest = launch;
  if (adds_bias_) rest.inputs.pop_back();
  std::optional<Launch> map = epilogue_of(rest);
  if (map) join_axes(*map);
  return map;
}

Status BlasProduct::launch(cublasLtHandle_t handle, const Launch& launch,
                           const LaunchBuffers& buffers, std::byte* workspace,
                           cudaStream_t stream) const {
  const Product p(launch);
  Shape looped = p.batch;
  if (const auto axis = library_axis(p)) looped[*axis] = 1;
  alignas(double) std::array<std::byte, sizeof(double)> one{};
  const double zero = 0;  // All of its bits are clear, in any of the scale types.
  RETURN_IF_ERROR(write_element(true, scale_dtype(launch.inputs[0].dtype), one.data()));
  const void* beta = &zero;
  if (std::get<ProductKernel>(launch.kernel).accumulate) beta = one.data();
  if (adds_bias_) {
    const void* bias = buffers.inputs[2] + offset_bytes(launch.inputs[2]);
    RETURN_IF_ERROR(
        check(cublasLtMatmulDescSetAttribute(operation_, CUBLASLT_MATMUL_DESC_BIAS_POINTER,
                                             static_cast<const void*>(&bias), sizeof bias),
              "describing a bias"));
  }
  for (std::int64_t index = 0; index < element_count(looped); ++index) {
    const auto start = [&](const Layout& layout, const MatrixLayout& matrix) {
      return batch_offset_bytes(layout, matrix, looped, index);
    };
    std::byte* c = buffers.output + start(launch.output, p.c);
    RETURN_IF_ERROR(
        check(cublasLtMatmul(handle, operation_, one.data(),
                             buffers.inputs[1] + start(launch.inputs[1], p.b), b_,
                             buffers.inputs[0] + start(launch.inputs[0], p.a), a_, beta, c, c_, c,
                             c_, &algorithm_, workspace, kBlasWorkspaceBytes, stream),
              "multiplying"));
  }
  return OkStatus();
}

}  // namespace telemat::cuda
