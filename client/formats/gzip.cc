#include "client/formats/gzip.h"

#define ZLIB_CONST
#include <zlib.h>

#include "client/formats/words.h"

namespace telemat::formats {
namespace {

constexpr int kGzipWindow = MAX_WBITS + 16;
constexpr std::size_t kZlibBlockBytes = std::size_t{256} << 10;

using ZlibGuard = std::unique_ptr<z_stream, int (*)(z_stream*)>;

/// Runs `step` on the front of `input`, which loses what it took, and passes on what it made.
int pump(z_stream& stream, int (*step)(z_stream*, int), int flush, std::string_view& input,
         std::string& block, const Sink& out) {
  const auto offered = static_cast<uInt>(std::min(input.size(), kZlibBlockBytes));
  stream.next_in = reinterpret_cast<const Bytef*>(input.data());
  stream.avail_in = offered;
  stream.next_out = reinterpret_cast<Bytef*>(block.data());
  stream.avail_out = static_cast<uInt>(block.size());
  const int result = step(&stream, flush);
  input.remove_prefix(offered - stream.avail_in);
  out({block.data(), block.size() - stream.avail_out});
  if (result == Z_MEM_ERROR) throw std::bad_alloc();
  return result;
}

}  // namespace

Bytes gunzip(const Bytes& file) {
  z_stream stream{};
  if (inflateInit2(&stream, kGzipWindow) != Z_OK) throw std::bad_alloc();
  const ZlibGuard guard(&stream, inflateEnd);
  Spool spool;
  Sweep sweep(file);
  const Sink keep = [&](std::string_view bytes) { spool.append(bytes); };
  std::string block(kZlibBlockBytes, '\0');
  for (std::string_view rest = file.text();;) {
    const int result = pump(stream, inflate, Z_NO_FLUSH, rest, block, keep);
    sweep.reached(file.size() - rest.size());
    if (result == Z_OK) continue;
    if (result == Z_BUF_ERROR) refuse("it is cut short, within its gzip data");
    if (result != Z_STREAM_END) {
      refuse("its gzip data is damaged: ", stream.msg != nullptr ? stream.msg : "unknown fault");
    }
    // Tapes and some tools pad a file with zeros.
    if (rest.find_first_not_of('\0') == std::string_view::npos) return spool.finish();
    if (!is_gzip(rest)) refuse("it has ", counted(rest.size(), "byte"), " after its gzip data");
    inflateReset(&stream);
  }
}

void gzip(const Sink& out, const std::function<void(const Sink&)>& fill) {
  z_stream stream{};
  // Numbers gain little from a harder search, which takes several times as long.
  if (deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, kGzipWindow, 8, Z_DEFAULT_STRATEGY) != Z_OK) {
    throw std::bad_alloc();
  }
  const ZlibGuard guard(&stream, deflateEnd);
  std::string block(kZlibBlockBytes, '\0');
  fill([&](std::string_view bytes) {
    while (!bytes.empty()) pump(stream, deflate, Z_NO_FLUSH, bytes, block, out);
  });
  for (std::string_view none; pump(stream, deflate, Z_FINISH, none, block, out) == Z_OK;) {
  }
}

}  // namespace telemat::formats
