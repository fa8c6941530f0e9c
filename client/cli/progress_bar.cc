#include "client/cli/progress_bar.h"

#include "absl/strings/str_format.h"
#include "core/error.h"

namespace telemat::cli {
namespace {

constexpr std::size_t kBarCells = 24;
constexpr std::chrono::milliseconds kRedrawInterval{100};

}  // namespace

void ProgressBar::show(const Progress& progress) {
  const std::scoped_lock lock(mutex_);
  const std::uint64_t done = progress.sent_bytes + progress.received_bytes;
  const std::uint64_t total = progress.total_send_bytes + progress.total_receive_bytes;
  if (done == total) return clear();
  const Time now = Clock::now();
  if (!start_) {
    start_ = now;
    next_draw_ = now + delay_;
  }
  if (now < next_draw_) return;
  next_draw_ = now + kRedrawInterval;

  std::string cells(kBarCells * done / total, '#');
  cells.resize(kBarCells, '-');
  std::string line = absl::StrFormat("[%s] %2d%%  %s of %s", cells, 100 * done / total,
                                     format_bytes(done), format_bytes(total));
  if (const double seconds = to_seconds(now - *start_); seconds > 0) {
    const auto rate = static_cast<std::uint64_t>(static_cast<double>(done) / seconds);
    absl::StrAppend(&line, "  ", format_bytes(rate), "/s");
  }
  width_ = std::max(width_, line.size());
  line.resize(width_, ' ');
  out_ << '\r' + line << std::flush;
}

void ProgressBar::clear() {
  if (width_ > 0) out_ << '\r' + std::string(width_, ' ') + '\r' << std::flush;
  width_ = 0;
  start_.reset();
}

}  // namespace telemat::cli
