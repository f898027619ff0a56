// Reading a net's file and its file of weights, each in either form.
#include "compiler/import/caffe/parsed.h"

#include "caffe.pb-c.h"

#include <iconv.h>
#include <string.h>

// Every layer of a binary file has a tag that is a control character.
static bool is_text(const char *bytes, size_t size) {
  for (size_t at = 0; at < size; at++)
    if ((unsigned char)bytes[at] < ' ' && (bytes[at] < '\t' || bytes[at] > '\r')) return false;
  return true;
}

bool hd_caffe_recognise(const char *bytes, size_t size) {
  if (!is_text(bytes, size)) return false;
  for (const char *at = strstr(bytes, "layer"); at; at = strstr(at + 1, "layer")) {
    const char *rest = at + strlen("layer");
    rest += *rest == 's';
    if (rest[strspn(rest, " \t\r\n:")] == '{' && strstr(rest, "top")) return true;
  }
  return false;
}

// What a shell on Windows writes when its output is redirected.
static const char *from_utf16(hd_context *cx, const char *bytes, size_t *size) {
  size_t room = 2 * *size;
  char *text = HD_ARRAY(cx, char, room + 1), *to = text, *from = (char *)bytes;
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if ((intptr_t)converter == -1) hd_raise(cx, HD_UNSUPPORTED, "it is UTF-16 text; save it as UTF-8");
  size_t result = iconv(converter, &from, size, &to, &room);
  iconv_close(converter);
  if (result == (size_t)-1) hd_raise(cx, HD_INVALID, "its UTF-16 text is damaged");
  *size = (size_t)(to - text);
  return text;
}

static hd_caffe_message read_file(hd_context *cx, const char *path, const char *bytes, size_t size,
                                  const ProtobufCMessageDescriptor *schema) {
  hd_subject_push(cx, path);
  hd_refuse_failed_download(cx, bytes, size);
  if (!strncmp(bytes, "\x89HDF", 4))
    hd_raise(cx, HD_UNSUPPORTED, "it is an HDF5 file; have Caffe save the weights as a .caffemodel");
  if (!strncmp(bytes, "\xff\xfe", 2) || !strncmp(bytes, "\xfe\xff", 2)) bytes = from_utf16(cx, bytes, &size);
  hd_caffe_message net = {0};
  if (!is_text(bytes, size)) net = hd_caffe_read_binary(cx, schema, (hd_bytes){(const uint8_t *)bytes, size});
  hd_subject_pop(cx);

  if (!net.field) net = hd_caffe_read_text(cx, HD_COPY(cx, hd_source, (&(hd_source){path, bytes}), 1));
  if (hd_caffe_find(net, "base_lr"))
    hd_raise(cx, HD_INVALID, "%s sets up a solver; give the net that it trains", path);
  if (!hd_caffe_find(net, "layer") && !hd_caffe_find(net, "layers"))
    hd_raise(cx, HD_INVALID, "%s is no Caffe model: it has no layers", path);
  return net;
}

hd_source_model *hd_caffe_parse(hd_context *cx, hd_model_source *source) {
  hd_caffe_message net =
      read_file(cx, source->path, source->bytes, source->size, &hd__caffe__net__descriptor);
  hd_caffe_model *model = HD_NEW(cx, hd_caffe_model);
  model->base.specialise = hd_caffe_specialise;
  model->weights_path = source->weights_path;
  hd_subject_push(cx, source->path);
  hd_caffe_read_net(net, model);
  hd_subject_pop(cx);

  hd_caffe_message stored = {.cx = cx};
  if (source->weights_path) {
    size_t size;
    const char *bytes = source->read(cx, source, source->weights_path, &size);
    stored = read_file(cx, source->weights_path, bytes, size, &hd__caffe__weights__descriptor);
  }
  hd_caffe_attach_weights(stored, model);
  hd_caffe_recall_pictures(stored, model);
  return &model->base;
}
