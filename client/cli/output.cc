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
    if (!options.key || !std::filesystem::is_regular_file(output.path)) return;
    std::vector<std::string> others = formats::keys_in(formats::Bytes::of_file(output.path));
    std::erase(others, *options.key);
    if (others.empty()) return;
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
