#include "shoal/hub/hub_gguf.h"

#include <algorithm>

#include "shoal/base/wording.h"
#include "shoal/hub/remote_repo.h"
#include "shoal/hub/repo_cache.h"

namespace shoal {
namespace {

std::string in_lower_case(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return text;
}

// Of a split model, only the first part; and no projector of images or draft model.
std::vector<std::string> gguf_models_among(const FileNames& names) {
  std::vector<std::string> models;
  for (const std::string& name : names) {
    const Path path(name);
    const std::string file = in_lower_case(path.filename());
    const bool is_safe = std::ranges::all_of(std::vector(path.begin(), path.end()), [](const Path& part) {
      return is_plain_file_name(part.string());
    });
    const bool is_helper = file.find("mmproj") != std::string::npos ||
                           file.find("imatrix.") != std::string::npos || file.starts_with("mtp-");
    if (is_safe && file.ends_with(".gguf") && !is_helper && gguf_part_names(name).front() == name)
      models.push_back(name);
  }
  return models;
}

// The type ends the name, before any number of a part. Of several, such as Q4_K_M and UD-Q4_K_M, the
// plainest.
std::optional<std::string> model_of_type(const FileNames& names, const std::string& type) {
  std::optional<std::string> best;
  const std::string wanted = in_lower_case(type);
  for (const std::string& name : gguf_models_among(names)) {
    const std::string lower = "/" + in_lower_case(name);
    const std::string stem =
        lower.substr(0, gguf_part_names(name).size() > 1 ? lower.rfind("-00001-of-") : lower.rfind('.'));
    const bool fits = std::ranges::any_of(std::string_view("-._/"),
                                          [&](char mark) { return stem.ends_with(mark + wanted); });
    if ((fits || lower.ends_with("/" + wanted)) && (!best || name.size() < best->size())) best = name;
  }
  return best;
}

FileNames files_under(const Path& folder) {
  FileNames names;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder, ignored)) {
    if (path_exists(entry.path())) names.insert(entry.path().lexically_relative(folder));
  }
  return names;
}

// Its length is not stated, so more is fetched until it is all there.
GgufFile header_on_hub(RemoteRepo& remote, RemoteFile file, const std::string& where) {
  if (file.size < 0) fail("the size of {} is not known", where);
  const auto bytes = std::make_shared<std::string>();
  for (int64_t size = 1 << 16;; size *= 4) {
    size = std::min(size, file.size);
    remote.read(file, std::ssize(*bytes), size - std::ssize(*bytes),
                [&](std::string_view part) { *bytes += part; });
    try {
      return {{.bytes = *bytes, .owner = bytes}, where, GgufFile::Need::header};
    } catch (const GgufHeaderCut&) {
      if (size == file.size) throw;
    }
  }
}

}  // namespace

HubGguf fetch_gguf(const HubId& id, GgufFile::Need need, const HubSettings& settings, FileSystem& files,
                   Reporter& reporter) {
  RepoCache cache(settings, id.repo, files, reporter);
  std::string commit = cache.commit_of(id.revision);
  const std::optional<FileNames> listed = commit.empty() ? std::nullopt : cache.listing(commit);
  const FileNames cached = commit.empty() ? FileNames() : files_under(cache.snapshot(commit));
  if (const auto name = model_of_type(listed.value_or(cached), id.gguf_type);
      name && std::ranges::all_of(gguf_part_names(*name),
                                  [&](const std::string& part) { return cached.contains(part); }))
    return {read_gguf(cache.snapshot(commit) / *name, need), commit};
  if (settings.offline) {
    fail_input("{}:{} is not in the cache ({}), and HF_HUB_OFFLINE is set; unset it to download the model",
               id.repo, id.gguf_type, settings.cache.string());
  }

  RemoteRepo remote(id.repo, settings, files, reporter, RemoteRepo::Need::required);
  if (commit.empty()) {
    // Any answer tells the commit, or that the repository is missing or closed.
    const RemoteRepo::Answer answer = remote.ask(id.revision, ".gitattributes");
    commit = answer.file ? answer.file->commit : answer.absent_from;
  }
  const std::optional<FileNames> names =
      listed ? listed : remote.list_files(commit.empty() ? id.revision : commit);
  if (!names)
    fail_input("{}@{} was not found on the Hub, or its files are not listed; check the name", id.repo,
               id.revision);
  const std::optional<std::string> first = model_of_type(*names, id.gguf_type);
  if (!first) {
    const std::vector<std::string> models = gguf_models_among(*names);
    fail_input("{} has no GGUF file of type {}; it has {}", id.repo, id.gguf_type,
               models.empty() ? "none at all" : comma_list(models));
  }
  std::optional<GgufFile> outline;
  for (const std::string& name : gguf_part_names(*first)) {
    const std::optional<RemoteFile> file = remote.ask(commit.empty() ? id.revision : commit, name).file;
    if (!file) fail_input("{} lacks {}", id.repo, name);
    commit = file->commit;
    if (need == GgufFile::Need::all) {
      cache.record_commit(id.revision, commit);
      cache.add_file(commit, name, file->hash, [&](const Path& partial) { remote.download(*file, partial); });
    } else if (outline) {
      outline->append(header_on_hub(remote, *file, id.repo + "/" + name));
    } else {
      outline = header_on_hub(remote, *file, id.repo + "/" + name);
    }
  }
  if (outline) {
    outline->check_whole();
    return {*outline, commit};
  }
  cache.record_listing(commit, *names);
  return {read_gguf(cache.snapshot(commit) / *first, need), commit};
}

}  // namespace shoal
