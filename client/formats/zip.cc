#include "client/formats/zip.h"

#include <zip.h>

#include <algorithm>
#include <array>

#include "client/formats/keys.h"
#include "client/formats/npy.h"
#include "client/formats/words.h"

namespace telemat::formats {
namespace {

constexpr std::size_t kZipBlockBytes = std::size_t{256} << 10;

using ZipSource = std::unique_ptr<zip_source_t, decltype(&zip_source_free)>;
using ZipArchive = std::unique_ptr<zip_t, decltype(&zip_discard)>;

ZipSource own(zip_source_t* source) {
  if (source == nullptr) throw std::bad_alloc();
  return {source, zip_source_free};
}

/// The archive shares the ownership of the source.
ZipArchive open_archive(const ZipSource& source, int flags) {
  zip_error_t fault;
  zip_error_init(&fault);
  ZipArchive archive(zip_open_from_source(source.get(), flags, &fault), zip_discard);
  const std::string why = zip_error_strerror(&fault);
  zip_error_fini(&fault);
  if (archive == nullptr) refuse("it is a zip or .npz file that is cut short or damaged: ", why);
  zip_source_keep(source.get());
  return archive;
}

ZipArchive open_archive(const Bytes& file) {
  return open_archive(own(zip_source_buffer_create(file.span().data(), file.size(), 0, nullptr)),
                      ZIP_RDONLY);
}

struct Members {
  std::vector<std::string> keys;
  std::vector<zip_uint64_t> indices;
};

Members members_of(zip_t* archive) {
  Members members;
  for (zip_int64_t i = 0; i < zip_get_num_entries(archive, 0); ++i) {
    const char* const stored = zip_get_name(archive, i, 0);
    std::string_view name = stored != nullptr ? stored : "";
    if (name == "[Content_Types].xml" || name == "META-INF/manifest.xml") {
      refuse("it is a workbook or another office document; save the sheet as CSV");
    }
    if (name.ends_with("/data.pkl")) {
      refuse("it is a PyTorch checkpoint, which is pickled; save the tensors with safetensors");
    }
    if (name.ends_with('/') || name.starts_with("__MACOSX/")) continue;
    if (name.ends_with(".npy")) name.remove_suffix(4);
    members.keys.emplace_back(name);
    members.indices.push_back(i);
  }
  return members;
}

bool is_scipy_sparse(const std::vector<std::string>& keys) {
  const auto has = [&](const char* key) { return std::ranges::count(keys, key) > 0; };
  return has("format") && has("shape") && has("data");
}

}  // namespace

std::vector<std::string> zip_keys(const Bytes& file) {
  return members_of(open_archive(file).get()).keys;
}

Bytes unzip(const Bytes& file, const std::optional<std::string>& key) {
  const ZipArchive archive = open_archive(file);
  const Members members = members_of(archive.get());
  if (!key && is_scipy_sparse(members.keys)) {
    refuse("it is a SciPy sparse matrix; save it with scipy.io.mmwrite, or as a dense array");
  }
  const std::size_t picked = pick_key(members.keys, key);
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> member(
      zip_fopen_index(archive.get(), members.indices[picked], 0), zip_fclose);
  const auto fail = [&](const char* why) {
    refuse("its member ", excerpt(members.keys[picked]), " cannot be unpacked: ", why);
  };
  if (member == nullptr) fail(zip_strerror(archive.get()));
  Spool spool;
  Sweep sweep(file);
  std::string block(kZipBlockBytes, '\0');
  while (const zip_int64_t count = zip_fread(member.get(), block.data(), block.size())) {
    if (count < 0) fail(zip_file_strerror(member.get()));
    spool.append({block.data(), static_cast<std::size_t>(count)});
    sweep.reached(spool.size());
  }
  file.evict();
  return spool.finish();
}

void write_npz(const ArrayView& array, const std::string& key, const Sink& out) {
  const std::string header = npy_header(array.type);
  const auto fragment = [](std::string_view bytes) {
    return zip_buffer_fragment_t{reinterpret_cast<zip_uint8_t*>(const_cast<char*>(bytes.data())),
                                 bytes.size()};
  };
  const std::array fragments{fragment(header), fragment(array.elements)};
  const ZipSource whole = own(zip_source_buffer_create(nullptr, 0, 0, nullptr));
  ZipArchive archive = open_archive(whole, ZIP_TRUNCATE);
  const ZipSource member = own(zip_source_buffer_fragment_create(
      fragments.data(), array.elements.empty() ? 1 : 2, 0, nullptr));
  if (zip_file_add(archive.get(), (key + ".npy").c_str(), member.get(), ZIP_FL_ENC_GUESS) < 0) {
    refuse(zip_strerror(archive.get()));
  }
  zip_source_keep(member.get());
  if (zip_set_file_compression(archive.get(), 0, ZIP_CM_STORE, 0) < 0 ||
      zip_close(archive.get()) < 0) {
    refuse(zip_strerror(archive.get()));
  }
  std::ignore = archive.release();  // Closing has freed it.

  if (zip_source_open(whole.get()) < 0) throw std::bad_alloc();
  std::string block(kZipBlockBytes, '\0');
  while (const zip_int64_t count = zip_source_read(whole.get(), block.data(), block.size())) {
    if (count < 0) refuse(zip_error_strerror(zip_source_error(whole.get())));
    out({block.data(), static_cast<std::size_t>(count)});
  }
}

}  // namespace telemat::formats
