#include "server/device/disk_cache.h"

#include <spdlog/spdlog.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <sstream>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/error.h"

namespace telemat {
namespace {

namespace fs = std::filesystem;

constexpr const char* kExtension = ".kernel";
constexpr std::size_t kDigestSize = 16;

std::string digest(std::string_view text) {
  return absl::StrCat(absl::Hex(std::hash<std::string_view>{}(text), absl::kZeroPad16));
}

}  // namespace

DiskCache::DiskCache(fs::path folder, std::size_t max_files)
    : folder_(std::move(folder)), max_files_(max_files) {}

fs::path DiskCache::path_of(const std::string& key) const {
  return folder_ / (digest(key) + kExtension);
}

// A file is the whole key, the content's digest, and the content.
std::optional<std::string> DiskCache::load(const std::string& key) const {
  std::ostringstream read;
  read << std::ifstream(path_of(key), std::ios::binary).rdbuf();
  const std::string file = std::move(read).str();
  if (file.size() < key.size() + kDigestSize || !file.starts_with(key)) return std::nullopt;
  std::string content = file.substr(key.size() + kDigestSize);
  if (file.compare(key.size(), kDigestSize, digest(content)) != 0) return std::nullopt;
  std::error_code ignored;
  fs::last_write_time(path_of(key), fs::file_time_type::clock::now(), ignored);
  return content;
}

void DiskCache::store(const std::string& key, const std::string& content) const {
  std::error_code failure;
  if (fs::create_directories(folder_, failure)) {
    fs::permissions(folder_, fs::perms::owner_all, failure);
  }
  const std::size_t thread = std::hash<std::thread::id>{}(std::this_thread::get_id());
  const fs::path draft = path_of(absl::StrCat(key, getpid(), "-", thread));
  std::ofstream file(draft, std::ios::binary);
  file << key << digest(content) << content;
  file.close();
  if (file) fs::rename(draft, path_of(key), failure);
  if (!file || failure) {
    fs::remove(draft, failure);
    spdlog::warn("cannot write to the kernel cache {}; see --kernel-cache",
                 quote(folder_.string()));
    return;
  }
  prune();
}

void DiskCache::prune() const {
  std::error_code failure;
  std::vector<std::pair<fs::file_time_type, fs::path>> files;
  for (fs::directory_iterator at(folder_, failure), end; at != end; at.increment(failure)) {
    if (at->path().extension() == kExtension) {
      files.emplace_back(at->last_write_time(failure), at->path());
    }
  }
  std::ranges::sort(files, std::greater<>{});
  for (std::size_t i = max_files_; i < files.size(); ++i) fs::remove(files[i].second, failure);
}

}  // namespace telemat
