// What a model is asked of a row, and what its answer is judged by.
//
// A question's record is a JSON object:
//
//   prompt           text, or else messages, as the row had it
//   is_chat          whether it goes through the chat template, so that the reply may have reasoning and
//   calls tools            if it has any target_message   the answer that the row gives, or null
//   target_message_match_rules   the row's, for its last answer
//   columns          all of the row's, under the file's names, if they are kept
#pragma once

#include "shoal/data/options.h"
#include "shoal/data/rows/row.h"

namespace shoal {

// For each answer to write, how many messages come before it. Throws InputError if there is none.
std::vector<size_t> turns_to_answer(const Json& messages, bool has_own_target);

[[noreturn]] void refuse_row_without_prompt();

// Of a row that was read from `columns` for its prompt. Throws InputError if it lacks what the options need.
QuestionsRow questions_of(const Row& row, const Json& columns, const DataOptions& options);

// The record's `columns`. A row that was held out has them together, under this name.
constexpr std::string_view kRewardColumns = "reward_columns";
Json reward_columns(const Json& columns, const DataOptions& options);

}  // namespace shoal
