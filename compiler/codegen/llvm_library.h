// The part of LLVM's C API that the CPU back end calls, loaded when first needed.
#ifndef HEDDLE_CODEGEN_LLVM_LIBRARY_H
#define HEDDLE_CODEGEN_LLVM_LIBRARY_H

#include <llvm-c/Analysis.h>
#include <llvm-c/Core.h>
#include <llvm-c/Disassembler.h>
#include <llvm-c/Target.h>
#include <llvm-c/TargetMachine.h>
#include <llvm-c/Transforms/PassBuilder.h>

#include "runtime/status.h"

// Names without their LLVM prefix. GetVersion came with LLVM 16, so its presence rules out older libraries.
#define HD_LLVM_SYMBOLS(X)                                                                                   \
  X(GetVersion)                                                                                              \
  X(AddAttributeAtIndex)                                                                                     \
  X(AddFunction)                                                                                             \
  X(AddGlobal)                                                                                               \
  X(AddIncoming)                                                                                             \
  X(AppendBasicBlockInContext)                                                                               \
  X(ArrayType)                                                                                               \
  X(BuildAlloca)                                                                                             \
  X(BuildBinOp)                                                                                              \
  X(BuildBr)                                                                                                 \
  X(BuildCall2)                                                                                              \
  X(BuildCast)                                                                                               \
  X(BuildCondBr)                                                                                             \
  X(BuildExtractElement)                                                                                     \
  X(BuildFCmp)                                                                                               \
  X(BuildFNeg)                                                                                               \
  X(BuildGEP2)                                                                                               \
  X(BuildICmp)                                                                                               \
  X(BuildInsertElement)                                                                                      \
  X(BuildIntCast2)                                                                                           \
  X(BuildLoad2)                                                                                              \
  X(BuildNSWAdd)                                                                                             \
  X(BuildPhi)                                                                                                \
  X(BuildRetVoid)                                                                                            \
  X(BuildSelect)                                                                                             \
  X(BuildShuffleVector)                                                                                      \
  X(BuildStore)                                                                                              \
  X(ConstInt)                                                                                                \
  X(ConstNull)                                                                                               \
  X(ConstReal)                                                                                               \
  X(ConstVector)                                                                                             \
  X(ContextCreate)                                                                                           \
  X(ContextDispose)                                                                                          \
  X(ContextSetDiagnosticHandler)                                                                             \
  X(CountParams)                                                                                             \
  X(CreateBuilderInContext)                                                                                  \
  X(CreateDisasm)                                                                                            \
  X(CreateEnumAttribute)                                                                                     \
  X(CreatePassBuilderOptions)                                                                                \
  X(CreateStringAttribute)                                                                                   \
  X(CreateTargetDataLayout)                                                                                  \
  X(CreateTargetMachine)                                                                                     \
  X(DeleteGlobal)                                                                                            \
  X(DisasmDispose)                                                                                           \
  X(DisasmInstruction)                                                                                       \
  X(DisposeBuilder)                                                                                          \
  X(DisposeErrorMessage)                                                                                     \
  X(DisposeMemoryBuffer)                                                                                     \
  X(DisposeMessage)                                                                                          \
  X(DisposePassBuilderOptions)                                                                               \
  X(DisposeTargetData)                                                                                       \
  X(DisposeTargetMachine)                                                                                    \
  X(DoubleTypeInContext)                                                                                     \
  X(FloatTypeInContext)                                                                                      \
  X(FunctionType)                                                                                            \
  X(GetBasicBlockTerminator)                                                                                 \
  X(GetBufferSize)                                                                                           \
  X(GetBufferStart)                                                                                          \
  X(GetDiagInfoDescription)                                                                                  \
  X(GetDiagInfoSeverity)                                                                                     \
  X(GetEnumAttributeKindForName)                                                                             \
  X(GetErrorMessage)                                                                                         \
  X(GetInsertBlock)                                                                                          \
  X(GetIntrinsicDeclaration)                                                                                 \
  X(GetMDKindIDInContext)                                                                                    \
  X(GetNamedFunction)                                                                                        \
  X(GetParam)                                                                                                \
  X(GetPoison)                                                                                               \
  X(GetTargetFromTriple)                                                                                     \
  X(GetTypeKind)                                                                                             \
  X(GetVectorSize)                                                                                           \
  X(GlobalGetValueType)                                                                                      \
  X(HalfTypeInContext)                                                                                       \
  X(IntTypeInContext)                                                                                        \
  X(LookupIntrinsicID)                                                                                       \
  X(MDNodeInContext2)                                                                                        \
  X(MetadataAsValue)                                                                                         \
  X(ModuleCreateWithNameInContext)                                                                           \
  X(PointerTypeInContext)                                                                                    \
  X(PositionBuilderAtEnd)                                                                                    \
  X(PositionBuilderBefore)                                                                                   \
  X(PrintModuleToString)                                                                                     \
  X(ReplaceAllUsesWith)                                                                                      \
  X(RunPasses)                                                                                               \
  X(SetAlignment)                                                                                            \
  X(SetGlobalConstant)                                                                                       \
  X(SetInitializer)                                                                                          \
  X(SetLinkage)                                                                                              \
  X(SetMetadata)                                                                                             \
  X(SetModuleDataLayout)                                                                                     \
  X(SetTarget)                                                                                               \
  X(SetValueName2)                                                                                           \
  X(TargetMachineEmitToMemoryBuffer)                                                                         \
  X(TypeOf)                                                                                                  \
  X(VectorType)                                                                                              \
  X(VerifyModule)                                                                                            \
  X(VoidTypeInContext)

typedef struct {
#define X(name) __typeof__(LLVM##name) *(name);
  HD_LLVM_SYMBOLS(X)
#undef X
} hd_llvm;

// Loads the library that HEDDLE_LLVM_LIBRARY names, or else the first that is found, once for the process.
hd_status hd_llvm_load(const hd_llvm **out_llvm);

#endif
