// The instructions of sm_90a that CUDA C++ has no words for. Addresses are those of shared memory.
#pragma once

namespace telemat::cuda::hopper {

__forceinline__ unsigned address_of(const void* shared) {
  return static_cast<unsigned>(__cvta_generic_to_shared(shared));
}

/// Waits for every thread of the cluster, and shows it the barriers that have been made.
__forceinline__ void sync_cluster() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

__forceinline__ void make_barrier(unsigned barrier, int arrivals) {
  asm volatile(
      "mbarrier.init.shared.b64 [%0], %1; fence.mbarrier_init.release.cluster;" ::"r"(barrier),
      "r"(arrivals)
      : "memory");
}

/// Returns once the phase of this parity has ended.
__forceinline__ void await(unsigned barrier, unsigned parity) {
  asm volatile(
      "{ .reg .pred ended; AGAIN: mbarrier.try_wait.parity.shared.b64 ended, [%0], %1;"
      "  @!ended bra AGAIN; }" ::"r"(barrier),
      "r"(parity)
      : "memory");
}

/// At this block's barrier, if `wanted`.
__forceinline__ void arrive(unsigned barrier, bool wanted) {
  asm volatile(
      "{ .reg .pred wanted; setp.ne.b32 wanted, %1, 0;"
      "  @wanted mbarrier.arrive.shared.b64 _, [%0]; }" ::"r"(barrier),
      "r"(int{wanted})
      : "memory");
}

/// The same, at that of the cluster's block `rank`.
__forceinline__ void arrive_at(unsigned barrier, unsigned rank, bool wanted) {
  asm volatile(
      "{ .reg .pred wanted; .reg .b32 there; setp.ne.b32 wanted, %2, 0;"
      "  @wanted mapa.shared::cluster.u32 there, %0, %1;"
      "  @wanted mbarrier.arrive.shared::cluster.b64 _, [there]; }" ::"r"(barrier),
      "r"(rank), "r"(int{wanted})
      : "memory");
}

/// Arrives, and holds the phase open until copies have brought so many bytes.
__forceinline__ void expect(unsigned barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
}

/// Through the tensor memory accelerator.
__forceinline__ void copy(unsigned to, const void* from, int bytes, unsigned barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1], %2, [%3];" ::"r"(to),
      "l"(from), "r"(bytes), "r"(barrier)
      : "memory");
}

/// The same, into each block of the cluster that has a bit in `ranks`.
__forceinline__ void multicast(unsigned to, const void* from, int bytes, unsigned barrier,
                               unsigned short ranks) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1], %2, [%3], %4;" ::"r"(to),
      "l"(from), "r"(bytes), "r"(barrier), "h"(ranks)
      : "memory");
}

template <int kCount>
__forceinline__ void give_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}

template <int kCount>
__forceinline__ void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}

/// Rows of 128 bytes, whose units of 16 are swizzled so that eight rows cover all the banks.
constexpr int swizzled(int row, int unit) { return row * 128 + (unit ^ row % 8) * 16; }

/// A step is the 32 bytes of such rows that one multiplication takes.
constexpr int kSteps = 4;

/// `rows` is a multiple of 1,024, which is also the distance between groups of eight rows.
__forceinline__ unsigned long long describe(unsigned rows, int step) {
  constexpr unsigned long long kSwizzle128 = 1ULL << 62;
  return kSwizzle128 | (1024ULL / 16) << 32 | ((rows & 0x3ffff) / 16 + 2 * step + (1U << 16));
}

/// This thread's share of a step of its warp's 16 rows.
struct Fragment {
  unsigned words[4];
};

__forceinline__ Fragment load_fragment(unsigned rows, int step) {
  const int lane = threadIdx.x % 32;
  Fragment f;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(f.words[0]), "=r"(f.words[1]), "=r"(f.words[2]), "=r"(f.words[3])
               : "r"(rows + swizzled(lane % 16, 2 * step + lane / 16))
               : "memory");
  return f;
}

/// Multiplications run in the background, in groups. This comes between other uses of their
/// registers and them.
__forceinline__ void begin_group() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__forceinline__ void end_group() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int kStillRunning>
__forceinline__ void await_groups() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kStillRunning) : "memory");
}

/// Keeps the compiler from moving a use of the sums across the start or the end of a group.
template <int kCount>
__forceinline__ void pin(float (&sums)[kCount]) {
#pragma unroll
  for (float& sum : sums) asm volatile("" : "+f"(sum)::"memory");
}

template <int kCount>
__forceinline__ void pin(int (&sums)[kCount]) {
#pragma unroll
  for (int& sum : sums) asm volatile("" : "+r"(sum)::"memory");
}

// clang-format off
#define TELEMAT_4(c, i) c(sums[i]), c(sums[i + 1]), c(sums[i + 2]), c(sums[i + 3])
#define TELEMAT_16(c, i) TELEMAT_4(c, i), TELEMAT_4(c, i + 4), TELEMAT_4(c, i + 8), TELEMAT_4(c, i + 12)
#define TELEMAT_64(c, i) TELEMAT_16(c, i), TELEMAT_16(c, i + 16), TELEMAT_16(c, i + 32), TELEMAT_16(c, i + 48)
#define TELEMAT_FIRST_64 \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
  "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, " \
  "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
  "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define TELEMAT_SECOND_64 \
  "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, " \
  "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, " \
  "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, " \
  "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"

/// Four warps multiply 64 rows of bfloat16 by 128 columns. With w for the warp and l for the lane,
/// sums[i] is at row 16 w + l / 4 + i / 2 % 2 * 8, and column i / 4 * 8 + l % 4 * 2 + i % 2.
__forceinline__ void multiply_bfloat16(float (&sums)[64], const Fragment& a, unsigned long long b, bool adds) {
  asm volatile("{ .reg .pred adds; setp.ne.b32 adds, %69, 0;"
               "  wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16"
               "  {" TELEMAT_FIRST_64 "}, {%64, %65, %66, %67}, %68, adds, 1, 1, 0; }"
               : TELEMAT_64("+f", 0)
               : "r"(a.words[0]), "r"(a.words[1]), "r"(a.words[2]), "r"(a.words[3]), "l"(b), "r"(int{adds}));
}

/// The same for float16, with a in shared memory too.
__forceinline__ void multiply_float16(float (&sums)[64], unsigned long long a, unsigned long long b, bool adds) {
  asm volatile("{ .reg .pred adds; setp.ne.b32 adds, %66, 0;"
               "  wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16"
               "  {" TELEMAT_FIRST_64 "}, %64, %65, adds, 1, 1, 0, 0; }"
               : TELEMAT_64("+f", 0) : "l"(a), "l"(b), "r"(int{adds}));
}

/// The same for int8, by 256 columns. The sums wrap.
__forceinline__ void multiply_int8(int (&sums)[128], unsigned long long a, unsigned long long b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n256k32.s32.s8.s8"
               " {" TELEMAT_FIRST_64 ", " TELEMAT_SECOND_64 "}, %128, %129, 1;"
               : TELEMAT_64("+r", 0), TELEMAT_64("+r", 64) : "l"(a), "l"(b));
}
// clang-format on

}  // namespace telemat::cuda::hopper
