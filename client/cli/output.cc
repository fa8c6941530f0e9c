#include "client/cli/output.h"

#include <unistd.h>

#include <filesystem>

#include "client/formats/keys.h"
#include "client/formats/read.h"

namespace telemat::cli {
namespace {

template <class Action>
void writing(const OutputWord& output, Action action) {
  explained("cannot write", output.path, "standard output", action);
}

std::vector<std::string> keys_if_readable(const std::string& path) try {
  return formats::keys_in(formats::Bytes::of_file(path));
} catch (const std::runtime_error&) {
  return {};
}

}  // namespace

void check_path(const OutputWord& output) {
  const formats::WriteOptions& options = output.options;
  writing(output, [&] {
    formats::check_writable(output.path);
    if (output.path == "-") {
      const bool is_binary = options.gzipped || options.format < formats::Format::kMtx;
      if (!is_binary || isatty(STDOUT_FILENO) == 0) return;
      throw std::runtime_error("it is a terminal, and the format is binary; give --format csv");
    }
    if (!has_keys(options.format) || !std::filesystem::is_regular_file(output.path)) return;
    std::vector<std::string> others = keys_if_readable(output.path);
    if (options.key) std::erase(others, *options.key);
    if (others.size() <= (options.key ? 0 : 1)) return;
    throw std::runtime_error("a file is replaced whole, which would lose " +
                             formats::listed(others) + "; write to another");
  });
}

void check_shape(const OutputWord& output, const TensorType& type) {
  writing(output, [&] { formats::check_fits(type, output.options.format); });
}

void save(const Array& array, const OutputWord& output) {
  const formats::ArrayView view{
      array.type(), {reinterpret_cast<const char*>(array.bytes().data()), array.bytes().size()}};
  writing(output, [&] {
    formats::write_file(output.path, [&](const formats::Sink& sink) {
      formats::write_array(view, output.options, sink);
    });
  });
}

}  // namespace telemat::cli
