#include "client/formats/encoding.h"

#include <iconv.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "client/formats/words.h"

namespace telemat::formats {
namespace {

using namespace std::string_view_literals;

constexpr std::size_t kInspectedBytes = 4096;

struct WideEncoding {
  std::string_view mark;
  const char* name;
};

constexpr auto kWideEncodings = std::to_array<WideEncoding>({
    {"\xff\xfe\0\0"sv, "UTF-32LE"},
    {"\0\0\xfe\xff"sv, "UTF-32BE"},
    {"\xff\xfe"sv, "UTF-16LE"},
    {"\xfe\xff"sv, "UTF-16BE"},
});

bool is_binary_byte(char each) {
  const auto code = static_cast<unsigned char>(each);
  return code < ' ' && "\t\n\v\f\r\x1a\x1b"sv.find(each) == std::string_view::npos;
}

/// Null unless most characters are ASCII with a zero byte on the same side.
const char* unmarked_utf16(std::string_view start) {
  std::array<std::size_t, 2> found{};
  for (std::size_t at = 0; at + 1 < start.size(); at += 2) {
    for (const std::size_t zero : {0, 1}) {
      if (start[at + zero] == 0 && !is_binary_byte(start[at + 1 - zero])) ++found[zero];
    }
  }
  if (std::ranges::max(found) * 8 <= start.size() * 3) return nullptr;
  return found[0] > found[1] ? "UTF-16BE" : "UTF-16LE";
}

Bytes to_utf8(const Bytes& file, const char* encoding) {
  iconv_t opened = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<std::intptr_t>(opened) == -1) {
    refuse("it is ", encoding, ", which this system's iconv cannot read; save it as UTF-8");
  }
  const std::unique_ptr<std::remove_pointer_t<iconv_t>, int (*)(iconv_t)> guard(opened,
                                                                                iconv_close);
  Spool spool;
  Sweep sweep(file);
  std::string block(std::size_t{64} << 10, '\0');
  char* in = const_cast<char*>(file.text().data());
  for (std::size_t left = file.size(); left > 0;) {
    char* out = block.data();
    std::size_t room = block.size();
    if (iconv(opened, &in, &left, &out, &room) == SIZE_MAX && errno != E2BIG) {
      if (errno == EINVAL) refuse("it is cut short, within a ", encoding, " character");
      refuse("it starts as ", encoding, " text, but is not that after ", file.size() - left,
             " bytes");
    }
    spool.append({block.data(), out});
    sweep.reached(file.size() - left);
  }
  return spool.finish();
}

Bytes as_narrow_text(const Bytes& file) {
  for (const auto& [mark, name] : kWideEncodings) {
    if (file.text().starts_with(mark)) return to_utf8(file.part(mark.size()), name);
  }
  const char* const unmarked = unmarked_utf16(file.text().substr(0, kInspectedBytes));
  return unmarked != nullptr ? to_utf8(file, unmarked) : file;
}

}  // namespace

Bytes decode_text(const Bytes& file) {
  Bytes text = as_narrow_text(file);
  while (text.text().starts_with("\xef\xbb\xbf")) text = text.part(3);
  if (text.text().ends_with('\x1a')) text = text.part(0, text.size() - 1);  // DOS's end of file.
  if (std::ranges::any_of(text.text().substr(0, kInspectedBytes), is_binary_byte)) {
    refuse("it is not text, .npy, .npz or safetensors");
  }
  return text;
}

}  // namespace telemat::formats
