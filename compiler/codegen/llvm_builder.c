// Types, constants and instructions that work alike for scalars and vectors.
#include <string.h>

#include "compiler/codegen/llvm_emitter.h"

static LLVMTypeRef widen(hd_llvm_emitter *e, LLVMTypeRef element, int lanes) {
  return lanes ? e->llvm->VectorType(element, (unsigned)lanes) : element;
}

LLVMTypeRef hd_llvm_integer_type(hd_llvm_emitter *e, int bits, int lanes) {
  return widen(e, e->llvm->IntTypeInContext(e->context, (unsigned)bits), lanes);
}

LLVMTypeRef hd_llvm_type(hd_llvm_emitter *e, hd_dtype type, int lanes) {
  if (type == HD_F32) return widen(e, e->llvm->FloatTypeInContext(e->context), lanes);
  if (type == HD_F64) return widen(e, e->llvm->DoubleTypeInContext(e->context), lanes);
  return hd_llvm_integer_type(e, type == HD_BOOL ? 1 : hd_type_bits(type), lanes);
}

LLVMTypeRef hd_llvm_pointer_type(hd_llvm_emitter *e) {
  return e->llvm->PointerTypeInContext(e->context, 0);
}

int hd_llvm_lanes(hd_llvm_emitter *e, LLVMValueRef value) {
  LLVMTypeRef type = e->llvm->TypeOf(value);
  return e->llvm->GetTypeKind(type) == LLVMVectorTypeKind ? (int)e->llvm->GetVectorSize(type) : 0;
}

LLVMValueRef hd_llvm_integer(hd_llvm_emitter *e, int bits, int64_t value) {
  return e->llvm->ConstInt(hd_llvm_integer_type(e, bits, 0), (uint64_t)value & (UINT64_MAX >> (64 - bits)),
                           false);
}

LLVMValueRef hd_llvm_ramp(hd_llvm_emitter *e, int first, int step, int lanes) {
  LLVMValueRef *items = HD_ARRAY(e->cx, LLVMValueRef, lanes);
  for (int i = 0; i < lanes; i++) items[i] = hd_llvm_integer(e, 32, first + (int64_t)i * step);
  return e->llvm->ConstVector(items, (unsigned)lanes);
}

LLVMValueRef hd_llvm_constant_global(hd_llvm_emitter *e, const char *name, LLVMValueRef value) {
  LLVMValueRef global = e->llvm->AddGlobal(e->module, e->llvm->TypeOf(value), name);
  e->llvm->SetInitializer(global, value);
  e->llvm->SetGlobalConstant(global, true);
  e->llvm->SetLinkage(global, LLVMPrivateLinkage);
  return global;
}

LLVMValueRef hd_llvm_splat(hd_llvm_emitter *e, LLVMValueRef value, int lanes) {
  if (!lanes || hd_llvm_lanes(e, value)) return value;
  LLVMValueRef empty = e->llvm->GetPoison(widen(e, e->llvm->TypeOf(value), lanes));
  LLVMValueRef first = e->llvm->BuildInsertElement(e->builder, empty, value, hd_llvm_integer(e, 32, 0), "");
  LLVMValueRef picks = e->llvm->ConstNull(hd_llvm_integer_type(e, 32, lanes));
  return e->llvm->BuildShuffleVector(e->builder, first, empty, picks, "");
}

LLVMValueRef hd_llvm_resize(hd_llvm_emitter *e, LLVMValueRef value, int bits) {
  return e->llvm->BuildIntCast2(e->builder, value, hd_llvm_integer_type(e, bits, hd_llvm_lanes(e, value)),
                                true, "");
}

LLVMValueRef hd_llvm_binary(hd_llvm_emitter *e, LLVMOpcode opcode, LLVMValueRef a, LLVMValueRef b) {
  a = hd_llvm_splat(e, a, hd_llvm_lanes(e, b));
  b = hd_llvm_splat(e, b, hd_llvm_lanes(e, a));
  return e->llvm->BuildBinOp(e->builder, opcode, a, b, "");
}

LLVMValueRef hd_llvm_select(hd_llvm_emitter *e, LLVMValueRef condition, LLVMValueRef yes, LLVMValueRef no) {
  int lanes = hd_llvm_lanes(e, condition) | hd_llvm_lanes(e, yes) | hd_llvm_lanes(e, no);
  // A scalar condition on vectors would become a branch on x86; a mask never does.
  condition = hd_llvm_splat(e, condition, lanes);
  yes = hd_llvm_splat(e, yes, lanes);
  no = hd_llvm_splat(e, no, lanes);
  return e->llvm->BuildSelect(e->builder, condition, yes, no, "");
}

LLVMValueRef hd_llvm_intrinsic(hd_llvm_emitter *e, const char *name, LLVMTypeRef *overloads, int count) {
  unsigned id = e->llvm->LookupIntrinsicID(name, strlen(name));
  if (!id) hd_raise(e->cx, HD_UNSUPPORTED, "this version of LLVM has no %s", name);
  return e->llvm->GetIntrinsicDeclaration(e->module, id, overloads, (size_t)count);
}

LLVMValueRef hd_llvm_call(hd_llvm_emitter *e, LLVMValueRef function, LLVMValueRef *args, int count) {
  return e->llvm->BuildCall2(e->builder, e->llvm->GlobalGetValueType(function), function, args,
                             (unsigned)count, "");
}

void hd_llvm_mark(hd_llvm_emitter *e, LLVMValueRef function, LLVMAttributeIndex index,
                  const char *attribute) {
  unsigned kind = e->llvm->GetEnumAttributeKindForName(attribute, strlen(attribute));
  HD_ASSERT(e->cx, kind);
  e->llvm->AddAttributeAtIndex(function, index, e->llvm->CreateEnumAttribute(e->context, kind, 0));
}
