#include "shoal/formats/safetensors.h"

#include <algorithm>

#include "shoal/formats/model_weights.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/host_tensors.h"

namespace shoal {
namespace {

std::string file_with(std::string_view header, size_t data_size) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), 8).append(header).append(data_size, '\1');
}

std::string entry(std::string_view name, std::string_view dtype, std::string_view shape,
                  std::string_view offsets) {
  return fmt::format(R"("{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{}]}})", name, dtype, shape,
                     offsets);
}

void parse_entries(const std::string& entries, size_t data_size) {
  parse_safetensors(file_with("{" + entries + "}", data_size), "file");
}

class Safetensors : public ::testing::Test {
 protected:
  Path write(std::string_view name, const std::vector<TensorSpec>& specs) {
    write_safetensors(real_file_system(), dir / name, specs, source);
    return dir / name;
  }

  test::TempDir dir;
  NamedTensors tensors{{"a \"odd\"", test::counting_tensor({3}, 1, DType::bf16)},
                       {"b", test::counting_tensor({2, 3})},
                       {"empty", test::counting_tensor({0, 4})},
                       {"half", test::counting_tensor({5}, 2, DType::f16)},
                       {"scalar", test::counting_tensor({}, 7)}};
  TensorSource source = [this](const TensorSpec& spec) { return tensors.at(spec.name); };
};

TEST_F(Safetensors, RoundTripsAligned) {
  const StoredTensors stored = read_safetensors(write("x", specs_of(tensors)));
  EXPECT_TRUE(test::same_tensors(stored.tensors, tensors));
  EXPECT_EQ(stored.metadata.at("format"), "pt");
  for (const auto& [name, tensor] : stored.tensors) {
    EXPECT_EQ(reinterpret_cast<uintptr_t>(tensor.bytes.data()) % size_of(tensor.dtype), 0) << name;
  }
}

TEST_F(Safetensors, BytesDoNotDependOnTheOrderGiven) {
  auto reversed = specs_of(tensors);
  std::ranges::reverse(reversed);
  EXPECT_EQ(read_file(write("x", specs_of(tensors))), read_file(write("y", reversed)));
}

TEST_F(Safetensors, ConvertsToTheSpecsTypeAndChecksItsShape) {
  const HostTensor narrowed = read_safetensors(write("x", {{"b", DType::bf16, {2, 3}}})).tensors.at("b");
  EXPECT_EQ(narrowed.bytes, test::counting_tensor({2, 3}, 0, DType::bf16).bytes);
  EXPECT_ERROR(write("y", {{"b", DType::f32, {3, 2}}}), "should be [3, 2]");
  EXPECT_ERROR(write("y", {{"b", DType::f32, {2, 3}}, {"b", DType::f16, {2, 3}}}), "two tensors");
}

TEST_F(Safetensors, ReleasedTensorsStayReadable) {
  const HostTensor mapped = read_safetensors(write("x", specs_of(tensors))).tensors.at("b");
  release_pages(mapped);
  release_pages(tensors.at("b"));
  EXPECT_EQ(mapped.bytes, test::counting_tensor({2, 3}).bytes);
  EXPECT_EQ(tensors.at("b").bytes, mapped.bytes);
}

TEST_F(Safetensors, OtherTypesAreListedNotLoaded) {
  const std::string file =
      file_with("{" + entry("mask", "BOOL", "3", "0,3") + "," + entry("w", "F32", "1", "3,7") + "," +
                    entry("new", "F8_E4M3", "2", "7,9") + "}",
                9);
  const StoredTensors stored = parse_safetensors(file, "file");
  EXPECT_EQ(stored.tensors.size(), 1);
  EXPECT_EQ(stored.unsupported, (decltype(stored.unsupported){{"mask", "BOOL"}, {"new", "F8_E4M3"}}));
}

TEST_F(Safetensors, EveryTruncationIsNamed) {
  const std::string whole = read_file(write("x", specs_of(tensors)));
  for (size_t size = 0; size < whole.size(); ++size) {
    EXPECT_INPUT_ERROR(parse_safetensors(whole.substr(0, size), "x"), "x is cut short");
  }
}

TEST_F(Safetensors, RefusesInconsistentHeaders) {
  const std::string first = entry("a", "F32", "2", "0,8") + ",";
  EXPECT_INPUT_ERROR(parse_entries(first + entry("b", "F32", "2", "4,12"), 12), "overlaps");
  EXPECT_INPUT_ERROR(parse_entries(first + entry("b", "F32", "1", "12,16"), 16), "belong to no tensor");
  EXPECT_INPUT_ERROR(parse_entries(first + entry("a", "F32", "1", "8,12"), 12), "listed twice");
  EXPECT_INPUT_ERROR(parse_entries(entry("a", "F32", "2", "0,8"), 9), "follow the last");
  EXPECT_INPUT_ERROR(parse_entries(entry("a", "F32", "3", "0,8"), 8), "takes 12");
  EXPECT_INPUT_ERROR(parse_entries(entry("a", "F32", "4294967296,4294967296,0", "0,0"), 0),
                     "impossibly large");
  for (const char* shape : {"-1", "1.5", "\"2\"", "18446744073709551615"}) {
    EXPECT_INPUT_ERROR(parse_entries(entry("a", "F32", shape, "0,8"), 8), "lacks a valid");
  }
  for (const char* offsets : {"8,0", "0", "0,4,8", "-8,0"}) {
    EXPECT_INPUT_ERROR(parse_entries(entry("a", "F32", "2", offsets), 8), "lacks a valid");
  }
  EXPECT_INPUT_ERROR(parse_entries(R"("a":3)", 0), "lacks a valid");
  EXPECT_INPUT_ERROR(parse_entries(R"("__metadata__":{"a":1})", 0), "not a string");
}

TEST_F(Safetensors, RefusesOtherFiles) {
  EXPECT_INPUT_ERROR(parse_safetensors("version https://git-lfs.github.com/spec/v1\n", "x"), "git lfs pull");
  EXPECT_INPUT_ERROR(parse_safetensors("<!DOCTYPE html>", "x"), "not a safetensors file");
  for (const std::string& header : {std::string(), std::string("[]"), std::string(100'000, '[')}) {
    EXPECT_INPUT_ERROR(parse_safetensors(file_with(header, 0), "x"), "not a JSON object");
  }
}

using ModelWeights = Safetensors;

TEST_F(ModelWeights, ASmallModelIsOneFile) {
  write_model_weights(real_file_system(), dir.path(), specs_of(tensors), source);
  EXPECT_EQ(list_folder(dir.path()), std::vector<std::string>{"model.safetensors"});
  EXPECT_TRUE(test::same_tensors(read_model_weights(dir.path()).tensors, tensors));
}

TEST_F(ModelWeights, ALargeOneIsSharded) {
  write_model_weights(real_file_system(), dir.path(), specs_of(tensors), source, 30);
  EXPECT_TRUE(test::same_tensors(read_model_weights(dir.path()).tensors, tensors));
  std::filesystem::remove(dir / "model-00002-of-00002.safetensors");
  EXPECT_INPUT_ERROR(read_model_weights(dir.path()), "model-00002-of-00002.safetensors");
  std::filesystem::remove(dir / kShardIndexFile);
  EXPECT_INPUT_ERROR(read_model_weights(dir.path()), "shards but no");
}

TEST_F(ModelWeights, TheIndexMustMatchTheShardsAndStayInTheFolder) {
  write("s.safetensors", {{"b", DType::f32, {2, 3}}});
  const auto read_with = [&](const std::string& weight_map) {
    dir.write(kShardIndexFile, R"({"weight_map":{)" + weight_map + "}}");
    read_model_weights(dir.path());
  };
  EXPECT_INPUT_ERROR(read_with(R"("b":"s.safetensors","c":"s.safetensors")"), "which lacks it");
  EXPECT_INPUT_ERROR(read_with(R"("c":"s.safetensors")"), "does not list 'b'");
  EXPECT_INPUT_ERROR(read_with(R"("b":"../s.safetensors")"), "same folder");
  EXPECT_INPUT_ERROR(read_with(R"("b":"/s.safetensors")"), "same folder");
  EXPECT_INPUT_ERROR(read_with(""), "weight_map");
}

TEST_F(ModelWeights, OtherFormatsGetAdvice) {
  EXPECT_INPUT_ERROR(read_model_weights(dir.path()), "has no weights");
  dir.write("m.gguf", "");
  EXPECT_INPUT_ERROR(read_model_weights(dir.path()), "GGUF");
  dir.write("pytorch_model.bin", "");
  EXPECT_INPUT_ERROR(read_model_weights(dir.path()), "save_pretrained");
}

}  // namespace
}  // namespace shoal
