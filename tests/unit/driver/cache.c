// The cache folder: what it keeps, what it distrusts, and what it deletes.
#include "compiler/driver/cache.h"
#include "compiler/driver/files.h"
#include "heddle/heddle.h"
#include "runtime/system.h"
#include "tests/support/expect.h"
#include "tests/support/scratch.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { SIZE = 10000 }; // three blocks on disk

static hd_cache *open_cache(const char *dir, const char *limit) {
  hd_cache *cache;
  setenv("HEDDLE_CACHE_LIMIT", limit, 1);
  expect_ok(hd_cache_open(dir, &cache));
  return cache;
}

// Entry `n` is SIZE bytes of n.
static void put(hd_cache *cache, int n) {
  char bytes[SIZE];
  hd_cache_write(cache, HD_ENTRY_PLAN, (hd_digest){(uint64_t)n, 0}, memset(bytes, n, SIZE), SIZE);
}

typedef enum { ABSENT, RIGHT, WRONG } outcome;

static outcome get(hd_cache *cache, int n) {
  char expected[SIZE];
  void *bytes;
  size_t size;
  if (!hd_cache_read(cache, HD_ENTRY_PLAN, (hd_digest){(uint64_t)n, 0}, &bytes, &size)) return ABSENT;
  bool is_right = size == SIZE && memcmp(bytes, memset(expected, n, SIZE), SIZE) == 0;
  free(bytes);
  return is_right ? RIGHT : WRONG;
}

#define ENTRY(digit) "c/0000000000000000000000000000000" #digit ".hdplan"
#define PARTIAL(digit) "c/0000000000000000000000000000000" #digit ".hdpart-abcdef"

static void age(const char *path, int hours) {
  struct timespec then = {time(NULL) - 3600L * hours, 0};
  assert_int_equal(utimensat(AT_FDCWD, path, (struct timespec[]){then, then}, 0), 0);
}

static void expect_private(const char *path) {
  struct stat facts;
  assert_int_equal(stat(path, &facts), 0);
  assert_int_equal(facts.st_mode & 077, 0);
}

static void entries_come_back_from_a_private_folder(void **state) {
  (void)state;
  hd_cache *cache = open_cache("new/c", "");
  assert_int_equal(get(cache, 1), ABSENT);
  assert_int_not_equal(access("new", F_OK), 0);
  put(cache, 1);
  assert_int_equal(get(cache, 1), RIGHT);
  assert_int_equal(get(cache, 2), ABSENT);
  expect_private("new/c");
  assert_int_equal(visit_files("new/c/*", expect_private), 1);
  hd_cache_close(cache);
}

static void a_mapped_constant_is_read_only_and_outlives_its_file(void **state) {
  (void)state;
  static const char path[] = "c/00000000000000000000000000000001.hdweight";
  static char bytes[(1 << 20) + 1] = {0};
  hd_cache *cache = open_cache("c", "");
  hd_digest key = {1, 0};
  bytes[0] = bytes[sizeof bytes - 1] = 7;
  hd_cache_write(cache, HD_ENTRY_CONSTANT, key, bytes, sizeof bytes);
  struct stat facts;
  assert_int_equal(stat(path, &facts), 0);
  assert_int_equal(facts.st_mode & 0777, 0400);
  void *pages;
  bool is_found;
  expect_ok(hd_pages_map(sizeof bytes, "a test", &pages));
  expect_ok(hd_cache_map_into(cache, HD_ENTRY_CONSTANT, key, pages, sizeof bytes, &is_found));
  hd_cache_write(cache, HD_ENTRY_CONSTANT, key, memset(bytes, 1, sizeof bytes), sizeof bytes);
  assert_true(is_found && ((char *)pages)[0] == 7 && ((char *)pages)[sizeof bytes - 1] == 7);

  // After a miss, the constant is packed there instead.
  assert_int_equal(chmod(path, 0600), 0);
  damage_file(path);
  expect_ok(hd_cache_map_into(cache, HD_ENTRY_CONSTANT, key, pages, sizeof bytes, &is_found));
  assert_false(is_found);
  memset(pages, 2, sizeof bytes);
  hd_pages_unmap(pages, sizeof bytes);
  hd_cache_close(cache);
}

static void a_bad_entry_is_a_miss_until_it_is_rewritten(void **state) {
  (void)state;
  hd_cache *cache = open_cache("c", "");
  for (int n = 1; n <= 5; n++) put(cache, n);
  damage_file(ENTRY(1));
  assert_int_equal(truncate(ENTRY(2), SIZE / 2), 0);
  assert_int_equal(truncate(ENTRY(3), 0), 0);
  assert_int_equal(chmod(ENTRY(4), 0666), 0);
  assert_int_equal(rename(ENTRY(5), ENTRY(6)), 0);
  for (int n = 1; n <= 6; n++) {
    assert_int_equal(get(cache, n), ABSENT);
    put(cache, n);
    assert_int_equal(get(cache, n), RIGHT);
  }
  hd_cache_close(cache);
}

static void the_least_recently_used_go_first(void **state) {
  (void)state;
  hd_cache *cache = open_cache("c", "36K");
  for (int n = 1; n <= 3; n++) put(cache, n);
  age(ENTRY(1), 3);
  age(ENTRY(2), 2);
  age(ENTRY(3), 1);
  assert_int_equal(get(cache, 1), RIGHT);
  write_file(PARTIAL(1), "abandoned", 9);
  write_file(PARTIAL(2), "in progress", 11);
  age(PARTIAL(1), 2);
  put(cache, 4);
  hd_cache_trim(cache);
  for (int n = 1; n <= 4; n++) assert_int_equal(get(cache, n), n == 2 ? ABSENT : RIGHT);
  assert_int_not_equal(access(PARTIAL(1), F_OK), 0);
  assert_int_equal(access(PARTIAL(2), F_OK), 0);
  hd_cache_close(cache);
}

static void what_cannot_be_written_is_dropped(void **state) {
  (void)state;
  write_file("file", "x", 1);
  hd_cache *blocked = open_cache("file/c", ""), *small = open_cache("c", "8K"),
           *limited = open_cache("c", "");
  put(blocked, 1);
  put(small, 1);
  struct rlimit before;
  getrlimit(RLIMIT_FSIZE, &before);
  setrlimit(RLIMIT_FSIZE, &(struct rlimit){SIZE / 2, before.rlim_max});
  put(limited, 1);
  setrlimit(RLIMIT_FSIZE, &before);
  assert_int_equal(get(blocked, 1), ABSENT);
  assert_int_equal(visit_files("c/*", NULL), 0);
  hd_cache_close(blocked);
  hd_cache_close(small);
  hd_cache_close(limited);
}

static void processes_share_a_folder(void **state) {
  (void)state;
  hd_cache *cache = open_cache("c", "24K");
  for (int child = 0; child < 4; child++) {
    if (fork()) continue;
    for (int turn = 0; turn < 200; turn++) {
      put(cache, (turn + child) % 3);
      hd_cache_trim(cache);
      if (get(cache, turn % 3) == WRONG) _exit(1);
    }
    _exit(0);
  }
  for (int child = 0, status; child < 4; child++) {
    assert_true(wait(&status) > 0);
    assert_int_equal(status, 0);
  }
  assert_in_range(visit_files("c/*", NULL), 1, 3);
  hd_cache_close(cache);
}

static void clearing_deletes_only_our_files(void **state) {
  (void)state;
  hd_cache *cache = open_cache("c", "2 GiB");
  expect_ok(hd_cache_clear("c"));
  put(cache, 1);
  hd_cache_write(cache, HD_ENTRY_KERNEL, (hd_digest){0}, "code", 4);
  hd_cache_close(cache);
  write_file("c/notes.hdplan", "mine", 4);
  write_file("c/00000000000000000000000000000001.txt", "mine", 4);
  hd_cache_info *info;
  expect_ok(hd_cache_inspect("c", &info));
  assert_true(info->plans == 1 && info->kernels == 1 && info->models == 0);
  assert_int_equal(info->bytes, 4 * 4096);
  assert_int_equal(info->limit_bytes, (uint64_t)2 << 30);
  free(info);
  expect_ok(hd_cache_clear("c"));
  assert_int_equal(visit_files("c/*", NULL), 2);
}

static void expect_folder(const char *given, const char *expected) {
  hd_cache_info *info;
  expect_ok(hd_cache_inspect(given, &info));
  assert_string_equal(info->dir, expected);
  free(info);
}

static void the_environment_is_read_in_order(void **state) {
  (void)state;
  unsetenv("HEDDLE_CACHE_LIMIT");
  unsetenv("HEDDLE_CACHE_DIR");
  setenv("HOME", "/absent/home", 1);
  setenv("XDG_CACHE_HOME", "relative", 1);
  expect_folder(NULL, "/absent/home/.cache/heddle");
  setenv("XDG_CACHE_HOME", "/absent/xdg", 1);
  expect_folder(NULL, "/absent/xdg/heddle");
  setenv("HEDDLE_CACHE_DIR", "/absent/ours", 1);
  expect_folder(NULL, "/absent/ours");
  expect_folder("/absent/given", "/absent/given");
  const char *bad[] = {"lots", "-1", "1.5G", "4X", "99999999999T"};
  for (int at = 0; at < HD_COUNT(bad); at++) {
    hd_cache *cache;
    setenv("HEDDLE_CACHE_LIMIT", bad[at], 1);
    expect_error(hd_cache_open(NULL, &cache), "must be a size such as");
  }
}

static void a_digest_in_pieces_sees_every_byte_and_its_place(void **state) {
  (void)state;
  enum { PIECE = 2 << 20, WHOLE = 2 * PIECE + 70001 };
  static char bytes[WHOLE], copy[WHOLE];
  bytes[5] = 1;
  hd_digest first = hd_digest_in_pieces(bytes, WHOLE), of_file;
  write_file("file", bytes, WHOLE);
  int file = open("file", O_RDONLY);
  for (int keeps = 0; keeps < 2; keeps++) {
    expect_ok(hd_digest_file(file, WHOLE, keeps ? copy : NULL, &of_file));
    assert_true(hd_digest_equal(of_file, first));
  }
  assert_memory_equal(copy, bytes, WHOLE);
  expect_error(hd_digest_file(file, WHOLE + 1, NULL, &of_file), "cut short");
  close(file);
  bytes[5] = 0;
  hd_digest of_zeros = hd_digest_in_pieces(bytes, WHOLE);
  const int places[] = {PIECE - 1, PIECE + 5, WHOLE - 1};
  for (int at = 0; at < HD_COUNT(places); at++) {
    bytes[places[at]] = 1;
    assert_false(hd_digest_equal(hd_digest_in_pieces(bytes, WHOLE), first));
    assert_false(hd_digest_equal(hd_digest_in_pieces(bytes, WHOLE), of_zeros));
    bytes[places[at]] = 0;
  }
}

#define IN_SCRATCH(test) cmocka_unit_test_setup_teardown(test, enter_scratch, leave_scratch)

int main(void) {
  const struct CMUnitTest tests[] = {
      IN_SCRATCH(entries_come_back_from_a_private_folder),
      IN_SCRATCH(a_mapped_constant_is_read_only_and_outlives_its_file),
      IN_SCRATCH(a_bad_entry_is_a_miss_until_it_is_rewritten),
      IN_SCRATCH(the_least_recently_used_go_first),
      IN_SCRATCH(what_cannot_be_written_is_dropped),
      IN_SCRATCH(processes_share_a_folder),
      IN_SCRATCH(clearing_deletes_only_our_files),
      IN_SCRATCH(the_environment_is_read_in_order),
      IN_SCRATCH(a_digest_in_pieces_sees_every_byte_and_its_place),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
