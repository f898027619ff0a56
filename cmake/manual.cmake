# Writes OUTPUT, a manual page, from what PROGRAM and each of its commands print for --help.
# Run with -DPROGRAM=... -DVERSION=... -DOUTPUT=... -P.

get_filename_component(name "${PROGRAM}" NAME)

function(read_help out_text)
  execute_process(COMMAND "${PROGRAM}" ${ARGN} --help OUTPUT_VARIABLE text RESULT_VARIABLE result)
  if(NOT result EQUAL 0)
    message(FATAL_ERROR "${PROGRAM} ${ARGN} --help failed: ${result}")
  endif()
  set(${out_text} "${text}" PARENT_SCOPE)
endfunction()

# A flag, or a line with an indented one below it, becomes a tagged paragraph.
function(add_roff text)
  string(REPLACE "\\" "\\e" text "\n${text}")
  string(REGEX REPLACE "\n([.'])" "\n\\\\&\\1" text "${text}")
  string(REGEX REPLACE "\n  (--[^ \n]+) ([^ \n]+)  +" "\n.TP\n\\\\fB\\1\\\\fR \\2\n\\\\&" text "${text}")
  string(REGEX REPLACE "\n  (--[^ \n]+) +" "\n.TP\n\\\\fB\\1\\\\fR\n\\\\&" text "${text}")
  string(REGEX REPLACE "\n(${name} [^\n]*)\n    " "\n.TP\n\\\\fB\\1\\\\fR\n\\\\&" text "${text}")
  string(REGEX REPLACE "\n(Usage: )?(${name} [^\n]*)" "\n.PP\n\\\\fB\\2\\\\fR\n.br" text "${text}")
  string(REGEX REPLACE "\n(Environment|Exit status): " "\n.PP\n\\\\fB\\1:\\\\fR " text "${text}")
  string(REGEX REPLACE "\n\n+" "\n.PP\n" text "${text}")
  string(REGEX REPLACE "(\n\\.(PP|br))+\n\\.(PP|TP)" "\n.\\3" text "${text}")
  string(REGEX REPLACE "^\n\\.PP" "" text "${text}")
  string(REPLACE "-" "\\-" text "${text}")
  set(page "${page}${text}" PARENT_SCOPE)
endfunction()

read_help(overview)
# The first sentence that is no line of usage.
string(REGEX REPLACE "^Usage:[^\n]*\n+" "" summary "${overview}")
string(REGEX MATCH "^[^.\n]*" summary "${summary}")
string(TOUPPER ${name} title)
set(page ".TH ${title} 1 \"\" \"Heddle ${VERSION}\"\n.SH NAME\n${name} \\- ${summary}\n.SH DESCRIPTION")
add_roff("${overview}")

string(REGEX MATCHALL "\n${name} [a-z]+" commands "${overview}")
foreach(command IN LISTS commands)
  string(REPLACE "\n${name} " "" command "${command}")
  read_help(text ${command})
  string(APPEND page ".SS ${command}")
  add_roff("${text}")
endforeach()
file(WRITE "${OUTPUT}" "${page}.SH SEE ALSO\nThe manual, in \\fIshare/doc/heddle\\fR under the prefix that Heddle is installed in.\n")
