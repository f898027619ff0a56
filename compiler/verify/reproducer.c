#include "compiler/verify/verifier.h"

void hd_write_reproducer(hd_context *cx, hd_verifier *v, hd_fault *fault) {
  (void)v;
  (void)fault;
  hd_raise(cx, HD_UNSUPPORTED, "writing a reproducer needs the .net format");
}
