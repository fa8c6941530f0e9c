#include "kernels/cpu/product.h"

#include <cblas.h>

#include <algorithm>
#include <array>
#include <limits>

#include "core/shape.h"
#include "kernels/cpu/elements.h"
#include "kernels/cpu/interpreter.h"
#include "kernels/cpu/map.h"

namespace telemat::cpu {
namespace {

/// The pieces of a product start at multiples of this many rows.
constexpr std::int64_t kTile = 256;

struct Matrices {
  const std::byte* a;
  const std::byte* b;
  std::byte* c;
};

bool accumulates(const Launch& launch) { return std::get<ProductKernel>(launch.kernel).accumulate; }

std::int64_t whole_rows(const Launch& launch) {
  return std::get<ProductKernel>(launch.kernel).whole_rows;
}

/// c = a b + beta c, for float or double.
template <class T>
void gemm(std::int64_t m, std::int64_t n, std::int64_t k, const T* a, BlasLayout a_layout,
          const T* b, BlasLayout b_layout, T beta, T* c, std::int64_t c_leading) {
  const auto narrow = [](std::int64_t x) { return static_cast<int>(x); };
  const auto call = [&](auto routine) {
    routine(CblasRowMajor, a_layout.transposed ? CblasTrans : CblasNoTrans,
            b_layout.transposed ? CblasTrans : CblasNoTrans, narrow(m), narrow(n), narrow(k), T{1},
            a, narrow(a_layout.leading), b, narrow(b_layout.leading), beta, c, narrow(c_leading));
  };
  if constexpr (std::is_same_v<T, float>) {
    call(cblas_sgemm);
  } else {
    call(cblas_dgemm);
  }
}

/// The layouts of a and b, if BLAS can work on the tensors where they lie.
std::optional<std::pair<BlasLayout, BlasLayout>> in_place(const Launch& launch, const Product& p) {
  if (!uses_blas(launch) || size_of(launch.inputs[0].dtype) < sizeof(float)) return std::nullopt;
  const auto a = blas_layout(p.a, p.m, p.k);
  const auto b = blas_layout(p.b, p.k, p.n);
  if (!a || !b ||
      std::max({p.m, p.n, p.k, a->leading, b->leading, p.c.row_stride}) >
          std::numeric_limits<int>::max()) {
    return std::nullopt;
  }
  return std::pair{*a, *b};
}

/// c += a b on dense tiles. Integers are taken as unsigned, so that they wrap.
template <class T>
void multiply_tiles(std::int64_t m, std::int64_t n, std::int64_t k, const T* a, const T* b, T* c) {
  using Work = typename std::conditional_t<std::is_integral_v<T>, std::make_unsigned<T>,
                                           std::type_identity<T>>::type;
  for (std::int64_t row = 0; row < m; ++row) {
    T* __restrict sums = c + row * n;
    for (std::int64_t inner = 0; inner < k; ++inner) {
      const auto factor = static_cast<Work>(a[row * k + inner]);
      const T* __restrict terms = b + inner * n;
      for (std::int64_t j = 0; j < n; ++j) {
        sums[j] = static_cast<T>(static_cast<Work>(sums[j]) + factor * static_cast<Work>(terms[j]));
      }
    }
  }
}

/// Converts tiles to T in the scratch, multiplies them there, and converts the sums back.
template <class T>
void multiply_packed(const Launch& launch, const Product& p, Matrices at, std::byte* scratch) {
  const DType in = launch.inputs[0].dtype;
  const DType out = launch.output.dtype;
  T* const a = reinterpret_cast<T*>(scratch);
  T* const b = a + std::min(p.m, kTile) * std::min(p.k, kTile);
  T* const c = b + std::min(p.k, kTile) * std::min(p.n, kTile);
  const auto pack = [](DType dtype, const std::byte* from, const MatrixLayout& layout,
                       std::int64_t row, std::int64_t column, std::int64_t rows,
                       std::int64_t columns, T* to) {
    for (std::int64_t i = 0; i < rows; ++i) {
      const std::int64_t offset = (row + i) * layout.row_stride + column * layout.column_stride;
      convert(dtype, element_at(from, dtype, offset), layout.column_stride, dtype_of<T>,
              reinterpret_cast<std::byte*>(to + i * columns), columns);
    }
  };
  const bool blas = uses_blas(launch);
  for (std::int64_t row = 0; row < p.m; row += kTile) {
    for (std::int64_t column = 0; column < p.n; column += kTile) {
      const std::int64_t m = std::min(kTile, p.m - row);
      const std::int64_t n = std::min(kTile, p.n - column);
      if (accumulates(launch)) {
        pack(out, at.c, p.c, row, column, m, n, c);
      } else {
        std::fill_n(c, m * n, T{});
      }
      for (std::int64_t inner = 0; inner < p.k; inner += kTile) {
        const std::int64_t k = std::min(kTile, p.k - inner);
        pack(in, at.a, p.a, row, inner, m, k, a);
        pack(in, at.b, p.b, inner, column, k, n, b);
        if constexpr (std::is_floating_point_v<T>) {
          if (blas) gemm<T>(m, n, k, a, {false, k}, b, {false, n}, 1, c, n);
        }
        if (!blas) multiply_tiles(m, n, k, a, b, c);
        // A count of true terms must not wrap round to false.
        if (in == DType::kBool) std::transform(c, c + m * n, c, [](T x) { return T(x != 0); });
      }
      for (std::int64_t i = 0; i < m; ++i) {
        convert(dtype_of<T>, reinterpret_cast<const std::byte*>(c + i * n), 1, out,
                element_at(at.c, out, (row + i) * p.c.row_stride + column), n);
      }
    }
  }
}

template <class T>
void multiply(const Launch& launch, const Product& p, Matrices at, std::byte* scratch) {
  if constexpr (std::is_floating_point_v<T>) {
    if (const auto layouts = in_place(launch, p)) {
      // The library's order of sums may follow the number of rows, so a product that may be cut
      // makes the same calls whether or not it is.
      const std::int64_t panel = whole_rows(launch) != 0 ? kTile : p.m;
      for (std::int64_t row = 0; row < p.m; row += panel) {
        gemm<T>(std::min(panel, p.m - row), p.n, p.k,
                reinterpret_cast<const T*>(at.a) + row * p.a.row_stride, layouts->first,
                reinterpret_cast<const T*>(at.b), layouts->second, accumulates(launch) ? 1 : 0,
                reinterpret_cast<T*>(at.c) + row * p.c.row_stride, p.m == 1 ? p.n : p.c.row_stride);
      }
      return;
    }
  }
  multiply_packed<T>(launch, p, at, scratch);
}

}  // namespace

bool uses_blas(const Launch& launch) {
  const auto end = launch.shape.end();
  return is_float(launch.inputs[0].dtype) && !is_small_product(end[-3], end[-2], end[-1]);
}

std::size_t product_scratch_bytes(const Launch& launch) {
  const Product p(launch);
  const std::optional<Launch> epilogue = epilogue_of(launch);
  const std::size_t after = epilogue ? Interpreter::scratch_bytes(*group_of(epilogue->kernel)) : 0;
  if (in_place(launch, p)) return after;
  const std::int64_t m = std::min(p.m, kTile);
  const std::int64_t n = std::min(p.n, kTile);
  const std::int64_t k = std::min(p.k, kTile);
  return std::max<std::size_t>((m * k + k * n + m * n) * sizeof(double), after);
}

void run_product(const Launch& launch, const LaunchBuffers& buffers) {
  const Product p(launch);
  const DType dtype = launch.inputs[0].dtype;
  const bool wide = size_of(dtype) == 8;
  const auto routine = is_float(dtype) ? (wide ? multiply<double> : multiply<float>)
                                       : (wide ? multiply<std::int64_t> : multiply<std::int32_t>);
  for (std::int64_t index = 0; index < element_count(p.batch); ++index) {
    const auto start = [&](const Layout& layout, const MatrixLayout& matrix) {
      return batch_offset_bytes(layout, matrix, p.batch, index);
    };
    routine(launch, p,
            {buffers.inputs[0] + start(launch.inputs[0], p.a),
             buffers.inputs[1] + start(launch.inputs[1], p.b),
             buffers.output + start(launch.output, p.c)},
            buffers.scratch);
  }
  if (const std::optional<Launch> epilogue = epilogue_of(launch)) {
    const std::array<const std::byte*, 2> inputs{buffers.output, buffers.inputs.back()};
    run_map(*epilogue, std::get<MapKernel>(epilogue->kernel),
            {inputs, buffers.output, buffers.scratch});
  }
}

}  // namespace telemat::cpu
