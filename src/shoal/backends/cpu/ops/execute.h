// The operations of tensor/operations.h, on the CPU.
#pragma once

#include "shoal/backends/cpu/device.h"

namespace shoal::cpu {

void execute(Device& device, const op::Fill& op);
void execute(Device& device, const op::Add& op);
void execute(Device& device, const op::TakeRows& op);
void execute(Device& device, const op::TakeRowsBackward& op);
void execute(Device& device, const op::PutRows& op);
void execute(Device& device, const op::SplitColumns& op);
void execute(Device& device, const op::JoinColumns& op);
void execute(Device& device, const op::Dropout& op);
void execute(Device& device, const op::Quantize& op);
void execute(Device& device, const op::Linear& op);
void execute(Device& device, const op::LinearBackward& op);
void execute(Device& device, const op::HeadLinear& op);
void execute(Device& device, const op::AddScaled& op);
void execute(Device& device, const op::AddColumns& op);
void execute(Device& device, const op::FindIds& op);
void execute(Device& device, const op::SquaredNorms& op);
void execute(Device& device, const op::Rescale& op);
void execute(Device& device, const op::RescaleBackward& op);
void execute(Device& device, const op::Norm& op);
void execute(Device& device, const op::NormBackward& op);
void execute(Device& device, const op::Activation& op);
void execute(Device& device, const op::ActivationBackward& op);
void execute(Device& device, const op::RotaryTable& op);
void execute(Device& device, const op::Rotary& op);
void execute(Device& device, const op::Attention& op);
void execute(Device& device, const op::AttentionBackward& op);
void execute(Device& device, const op::CachedAttention& op);
void execute(Device& device, const op::Multiply& op);
void execute(Device& device, const op::FactorGradient& op);
void execute(Device& device, const op::CausalConv& op);
void execute(Device& device, const op::CausalConvBackward& op);
void execute(Device& device, const op::Scan& op);
void execute(Device& device, const op::ScanBackward& op);
void execute(Device& device, const op::Route& op);
void execute(Device& device, const op::RouteBackward& op);
void execute(Device& device, const op::Combine& op);
void execute(Device& device, const op::CombineBackward& op);
void execute(Device& device, const op::HeadLoss& op);
void execute(Device& device, const op::Sample& op);
void execute(Device& device, const op::GradNorm& op);
void execute(Device& device, const op::AdamW& op);
void execute(Device& device, const op::AllReduce& op);
void execute(Device& device, const op::AllGather& op);
void execute(Device& device, const op::ReduceScatter& op);
void execute(Device& device, const op::Exchange& op);
void execute(Device& device, const op::Send& op);
void execute(Device& device, const op::Receive& op);
void execute(Device& device, const op::CountExpertRows& op);
void execute(Device& device, const op::MoveExpertRows& op);
void execute(Device& device, const op::OwnIds& op);
void execute(Device& device, const op::Offload& op);
void execute(Device& device, const op::Reload& op);

}  // namespace shoal::cpu
