/*
 * What can be learnt today about builds that were recorded earlier. Each thing is looked for once,
 * when it is first asked about, and only in files that root or the caller controls. Threads may
 * share a resolver, unless one of them asks for lines.
 */
#pragma once

#include "debuginfo/build.h"
#include "debuginfo/lines.h"

struct resolver_options {
	const char *symfs;           /* or NULL */
	const char *cache_directory; /* or NULL */
	struct notifier warnings;
	struct notifier progress; /* hears of downloads as they begin */
};

struct resolver;
struct resolved;

/* Touches no file. The options' strings are copied. NULL if memory ran out. */
struct resolver *resolver_new(const struct resolver_options *options);
void resolver_free(struct resolver *resolver);

/* For those who look for files themselves: the same places, without the guard. */
struct search_rules resolver_open_rules(const struct resolver *resolver);

/* A recorded object, with its enum object_flags. Lasts as long as the resolver; NULL without
 * memory. */
struct resolved *resolver_object(struct resolver *resolver, const char *path, const char *build_id,
				 uint32_t flags);

/* Each of these is NULL if it cannot be had. */

/* The symbols of its debug file. The file offsets in it mean nothing. */
const struct binary *resolved_symbols(struct resolved *object);
/* The binary itself, which alone can turn file offsets into addresses. */
const struct binary *resolved_binary(struct resolved *object);
struct lines *resolved_lines(struct resolved *object);
