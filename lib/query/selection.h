/* Which rows a question is about. Values of one key mean OR; different keys mean AND. */
#pragma once

#include "base/parse.h"
#include "profile/dictionary.h"

/* What rows can be selected and grouped by. */
enum key {
	KEY_PID, /* these four are numbers */
	KEY_TID,
	KEY_UID,
	KEY_CPU,
	KEY_COMM,
	KEY_EXE,
	KEY_UNIT,
	KEY_CGROUP,
	KEY_CONTAINER,
	KEY_POD,
	KEY_NAMESPACE,
	KEY_HOSTNAME, /* these three are a host's */
	KEY_HOST,     /* the same by a shorter name */
	KEY_LABEL,
	KEY_MODE,
	KEY_EVENT,
	KEY_SYMBOL, /* these three are a frame's */
	KEY_BINARY,
	KEY_BUILD,
	KEY_LINE, /* only to group by */
	KEY_TIME, /* selected by `since` and `until` */
	N_KEYS,
};

#define KEY_BIT(key) (1U << (key))
#define TASK_KEYS ((KEY_BIT(KEY_NAMESPACE + 1) - 1) & ~KEY_BIT(KEY_CPU))
#define HOST_KEYS (KEY_BIT(KEY_HOSTNAME) | KEY_BIT(KEY_HOST) | KEY_BIT(KEY_LABEL))

/* As in flags and JSON. */
const char *key_name(enum key key);

static inline bool key_is_number(enum key key)
{
	return key <= KEY_CPU;
}

struct resolver;

struct filter {
	const char **values; /* as given, and borrowed */
	size_t count;
	size_t capacity;
	struct id_list ids;
};

/* A copy shares the filters' memory: change its times or zero a filter, but do not deinit it. */
struct selection {
	int64_t since; /* wall time in microseconds, or INT64_MIN */
	int64_t until; /* exclusive, or INT64_MAX */
	struct filter filters[N_KEYS];
	uint32_t grouped; /* KEY_BIT()s of what the answer is divided by, which limits the tiers */
	const char *grouped_label; /* borrowed: the label that KEY_LABEL groups by; NULL for all */
	const struct selection
		*other_side;  /* borrowed; if set, the hosts that it has are left out */
	bool follows_present; /* it is compared with a range that has no end, and is as loose */
	bool finest;          /* it reads the finest blocks that survive, however long the range */
	bool idle;            /* with the idle loop */
	bool precise;         /* only rows whose address the hardware vouches for */
	bool inlined;         /* calls that were inlined count as frames */
	struct resolver *resolver; /* borrowed; without one, only what is stored is known */
};

#define SELECTION_ALL ((struct selection){ .since = INT64_MIN, .until = INT64_MAX })

void selection_deinit(struct selection *selection);

/* `value` must outlive the selection. The caller puts the flag before the message. */
int selection_add(struct selection *selection, enum key key, const char *value, struct error *err);

static inline bool selection_has(const struct selection *selection, enum key key)
{
	return selection->filters[key].count > 0;
}

static inline bool selection_filters_frames(const struct selection *selection)
{
	return selection_has(selection, KEY_SYMBOL) || selection_has(selection, KEY_BINARY) ||
	       selection_has(selection, KEY_BUILD);
}

/* True also if the key has no filter. Not for events and symbols, whose rules need a query. */
bool selection_accepts_number(const struct selection *selection, enum key key, uint32_t number);
bool selection_accepts_text(const struct selection *selection, enum key key, const char *text);
/* For a task's texts. Its cgroup also answers to slices, container ids and pod uids. */
bool selection_accepts_label(const struct selection *selection, enum key key, const char *text,
			     const char *cgroup);

/* The KEY_BIT()s, among HOST_KEYS, of the filters that a host fails. */
uint32_t selection_host_misses(const struct selection *selection,
			       const struct dictionary *dictionary, uint32_t host);
/* Whether it fails none, and is not the other side's. */
bool selection_accepts_host(const struct selection *selection, const struct dictionary *dictionary,
			    uint32_t host);

/* Whether two texts "KEY=VALUE" have one key. `b` may also be a bare key. */
bool labels_share_key(const char *a, const char *b);
/* The value of a key among a host's labels, up to the next newline; "" if it has none. */
const char *labels_find(const char *labels, const char *key);

/* What follows the last slash. */
const char *path_base(const char *path);
