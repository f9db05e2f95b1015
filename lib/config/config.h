/* pmud.conf and its drop-ins as a struct. docs/configuration.md describes every key. */
#pragma once

#include "base/error.h"

/* `items` ends in NULL, unless the list is empty: then it may be NULL itself. */
struct word_list {
	char **items;
	size_t count;
	size_t capacity;
};

/* The lesser of those that are not 0. */
struct disk_share {
	uint64_t bytes;
	uint32_t percent; /* of a file system */
};

/* An assignment in a file. */
struct config_line {
	char *place; /* "file:line" */
	char *key;
	char *value;
};

/* Texts are owned and never NULL. Spans are in microseconds, sizes in bytes, rates in Hz. */
struct config {
	struct {
		uint32_t frequency;
		int64_t window;
		char *event; /* empty: automatic */
		struct word_list extra_events;
		uint64_t stack_size;
		bool bpf;
		char *event_files; /* a folder; empty: none */
	} sampling;
	struct {
		bool enabled;
		uint32_t frequency;
		char *filter; /* as written; the event plan checks it */
		struct word_list counters;
	} branches;
	struct {
		bool enabled;
		uint32_t frequency;
		bool fetch;
		bool l3_miss_only;
		uint32_t load_latency; /* cycles; 0: no threshold */
	} memory;
	struct {
		bool enabled;
		struct word_list events; /* empty: cycles and instructions where they exist */
	} counters;
	struct {
		uint32_t cpu; /* in millionths of the machine; 0: no limit */
	} limits;
	struct {
		struct word_list units; /* as written, like the cgroups */
		struct word_list cgroups;
	} exclude;
	struct {
		char *path; /* never empty */
		uint64_t max_size;
		int64_t max_age; /* 0: no limit */
		int64_t detail_age;
		struct disk_share keep_free;
	} store;
	struct {
		char *cache_directory; /* empty only if the environment names no home */
		uint64_t cache_size;
	} symbols;
	struct { /* only `pmuctl push` uses and checks these; empty: not set */
		char *url;
		struct word_list labels;
		char *credentials_file;
		char *ca_file;
	} fleet;

	struct config_line *lines;
	size_t n_lines;
	size_t lines_capacity;
};

/* Sets the defaults. A zeroed struct, and one whose set-up failed, may be passed to deinit. */
int config_init(struct config *config, struct error *err);
void config_deinit(struct config *config);

/*
 * The defaults, then the files. With `file` NULL those are /etc/pmud/pmud.conf, if it exists, and
 * the system's drop-ins; otherwise `file`, which must exist, and the drop-ins in `file`.d.
 * `ret` is overwritten on success only, and needs no config_init().
 */
int config_load(const char *file, struct config *ret, struct error *err);

/* The same, with the system's folders looked up under `root`. */
int config_load_from(const char *root, const char *file, struct config *ret, struct error *err);

/*
 * Acts as a line "key=value" in that section would: lists accumulate, and an empty value restores
 * the default. The message is about the value alone, so that a flag's name can go before it.
 */
int config_set(struct config *config, const char *section, const char *key, const char *value,
	       struct error *err);

/*
 * For a value that is found wrong after loading: puts the file, line and key that gave it before
 * the message. `value` is a key's text or one word of its list. False if no file gave it.
 */
bool config_blame(const struct config *config, const char *key, const char *value,
		  struct error *err);
