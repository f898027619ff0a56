#include "compiler/lang/schedule_upgrade.h"

#include <string.h>

// CALL(..., otherwise = FALLBACK)
static const hd_syntax *with_fallback(hd_context *cx, const hd_syntax *call, const char *fallback) {
  const hd_syntax *word = hd_syntax_create(cx, HD_SYNTAX_NAME, call->where, fallback, NULL, 0);
  hd_syntaxes items = {call->items, call->count, call->count};
  HD_PUSH(cx, items, hd_syntax_create(cx, HD_SYNTAX_KEYWORD, call->where, "otherwise", &word, 1));
  return hd_syntax_create(cx, HD_SYNTAX_CALL, call->where, call->text, items.items, items.count);
}

void hd_upgrade_commands(hd_context *cx, const hd_commands *commands) {
  HD_EACH (command, *commands) {
    hd_upgrade_commands(cx, &(*command)->then);
    hd_upgrade_commands(cx, &(*command)->otherwise);
    if ((*command)->kind != HD_COMMAND_DIRECTIVES) continue;
    HD_EACH (call, (*command)->items) {
      if (strcmp((*call)->text, "distribute") == 0) *call = with_fallback(cx, *call, "shared");
      if (strcmp((*call)->text, "stream") == 0) *call = with_fallback(cx, *call, "pipeline");
    }
  }
}
