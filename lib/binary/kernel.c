/*
 * Tables count from their region's base, so those of one build hold after every boot and load, and
 * come from the cache. The kernel does not announce modules: a sample in one has it checked, and a
 * sample in no known code has the list read again.
 */
#include "binary/kernel.h"

#include <limits.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/hashmap.h"
#include "binary/cache.h"
#include "binary/kallsyms.h"

#define MODULES_SIZE_MAX (4 * MIB)
#define MODULE_NAME_SIZE 64
#define SMALLEST_PAGE 4096
#define RELIST_NSEC NSEC_PER_SEC

/* What tells one loading of a module from another. Has no padding. */
struct loading {
	char name[MODULE_NAME_SIZE]; /* "" for the image */
	uint64_t base;
	uint64_t size;
	uint64_t inode; /* of a file of its in sysfs, which is new each time; 0 if unknown */
};

/* The kernel's text or a module's. */
struct region {
	struct loading loading;
	uint64_t size;  /* up to the end of its last function */
	uint64_t since; /* it is known to have been there between these two times */
	uint64_t until;
	struct binary *binary;
};

struct role_range {
	struct extent extent;
	enum kernel_role role;
};

struct kernel {
	int root;
	struct cache *cache;
	struct region image;
	struct buffer modules; /* struct region, by base */
	uint64_t listed;       /* when they were */
	struct buffer retired; /* struct region: unloaded, but their binaries may be borrowed */
	struct buffer roles;   /* struct role_range in the image, by start */
};

/* A region being read. Its symbols have no size yet, and those without a name only end others. */
struct part {
	struct loading loading;
	struct draft draft;
	struct tables tables; /* if it is done */
};

struct reader {
	struct part *image;     /* NULL if only modules are wanted */
	struct hashmap modules; /* struct part, by name */
	bool saw_symbol;
};

static const struct {
	const char *name;
	enum kernel_role role;
} roles[] = {
	{ "__common_interrupt", KERNEL_INTERRUPT },
	{ "handle_edge_irq", KERNEL_INTERRUPT },
	{ "handle_fasteoi_irq", KERNEL_INTERRUPT },
	{ "handle_irq_event", KERNEL_INTERRUPT },
	{ "__handle_irq_event_percpu", KERNEL_INTERRUPT },
	{ "__sysvec_apic_timer_interrupt", KERNEL_INTERRUPT },
	{ "__sysvec_irq_work", KERNEL_INTERRUPT },
	{ "handle_percpu_devid_irq", KERNEL_INTERRUPT },
	{ "__sysvec_call_function", KERNEL_INTERRUPT },
	{ "__sysvec_call_function_single", KERNEL_INTERRUPT },
	{ "__flush_smp_call_function_queue", KERNEL_INTERRUPT },
	{ "__do_softirq", KERNEL_INTERRUPT },
	{ "handle_softirqs", KERNEL_INTERRUPT },
	{ "do_execveat_common", KERNEL_EXEC },
	{ "kernel_execve", KERNEL_EXEC },
	{ "bprm_execve", KERNEL_EXEC },
	{ "load_elf_binary", KERNEL_EXEC },
	{ "begin_new_exec", KERNEL_EXEC },
	{ "do_exit", KERNEL_EXIT },
	{ "do_group_exit", KERNEL_EXIT },
};

static enum kernel_role role_of(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(roles); i++) {
		const char *rest =
			name[0] == roles[i].name[0] ? startswith(name, roles[i].name) : NULL;

		/* Compilers add suffixes such as ".isra.0". */
		if (rest && (*rest == '\0' || *rest == '.'))
			return roles[i].role;
	}
	return KERNEL_OTHER;
}

/* ---- From symbols to tables ---- */

/* Padding before a function, the bounds of sections and Arm's mapping symbols name no code. */
static bool is_marker(const char *name)
{
	return name[0] == '$' || startswith(name, "__pfx_") || startswith(name, "__cfi_") ||
	       streq(name, "_text") || streq(name, "_stext") || endswith(name, "_text_start") ||
	       endswith(name, "_text_end");
}

/* Until the base is known, a symbol's start is the low half of its address. */
static void add_symbol(struct part *part, uint64_t address, char type, const char *name)
{
	bool is_code = type == 't' || type == 'w';
	struct table_symbol end = { { address, 0 }, UINT32_MAX };

	if (is_code && !is_marker(name))
		draft_add_symbol(&part->draft, TABLE_FUNCTIONS, end.extent, name, strlen(name));
	else
		buffer_append(&part->draft.tables[TABLE_FUNCTIONS], &end, sizeof(end));
}

/* The image's symbols come in order of address. Per-CPU offsets come before its text. */
static void add_to_image(struct part *image, const struct kallsym *symbol)
{
	struct loading *text = &image->loading;

	if (text->size > 0 || symbol->type == 'a')
		return;
	if (streq(symbol->name, "_text") || (text->base == 0 && streq(symbol->name, "_stext")))
		text->base = symbol->address;
	if (streq(symbol->name, "_etext") && text->base != 0)
		text->size = symbol->address - text->base;
	else if (text->base != 0 || symbol->type == 't')
		add_symbol(image, symbol->address, symbol->type, symbol->name);
}

static bool take_symbol(void *userdata, const struct kallsym *symbol)
{
	struct reader *reader = userdata;
	char key[MODULE_NAME_SIZE] = "";

	reader->saw_symbol = true;
	if (symbol->module[0] == '\0') {
		if (reader->image)
			add_to_image(reader->image, symbol);
		return reader->modules.count > 0 ||
		       (reader->image && reader->image->loading.size == 0);
	}
	memcpy(key, symbol->module, strnlen(symbol->module, sizeof(key) - 1));

	struct part *part = hashmap_find(&reader->modules, key);

	if (part && symbol->address - part->loading.base < part->loading.size)
		add_symbol(part, symbol->address, symbol->type, symbol->name);
	return true;
}

static int alias_rank(const char *name)
{
	/* System calls that are not built in are all aliases of this one. */
	if (streq(name, "sys_ni_syscall"))
		return 0;
	/* A call without arguments serves 64-bit programs too. __pi_ names are for early boot. */
	return startswith(name, "__ia32_") || startswith(name, "__pi_") ? 2 : 1;
}

/* Among aliases, a name before none, then by rank, the fewest leading underscores, and order. */
static int compare_symbols(const void *left, const void *right, void *userdata)
{
	const struct table_symbol *a = left, *b = right;
	const char *names = userdata;

	if (a->extent.start != b->extent.start)
		return COMPARE(a->extent.start, b->extent.start);
	if (a->name == UINT32_MAX || b->name == UINT32_MAX)
		return COMPARE(a->name, b->name);
	return COMPARE(alias_rank(names + a->name), alias_rank(names + b->name))
		       ?: COMPARE(strspn(names + a->name, "_"), strspn(names + b->name, "_"))
		       ?: COMPARE(a->name, b->name);
}

/*
 * kallsyms has no sizes, so a function reaches to the next symbol. A module's size includes data
 * that may lie elsewhere, so its last function is only sure of the rest of its page.
 */
static void size_symbols(struct part *part, bool is_module)
{
	struct buffer *table = &part->draft.tables[TABLE_FUNCTIONS];
	struct table_symbol *symbols = (void *)table->data;
	size_t count = table->size / sizeof(*symbols), kept = 0;

	for (size_t i = 0; i < count; i++)
		symbols[i].extent.start -= (uint32_t)part->loading.base;
	if (count > 0)
		qsort_r(symbols, count, sizeof(*symbols), compare_symbols,
			part->draft.tables[TABLE_NAMES].data);
	for (size_t i = 0, next = 0; i < count && symbols[i].extent.start < part->loading.size;
	     i = next) {
		struct table_symbol symbol = symbols[i];

		while (next < count && symbols[next].extent.start == symbol.extent.start)
			next++;
		if (symbol.name == UINT32_MAX)
			continue;

		uint64_t end = MIN(next < count ? symbols[next].extent.start : UINT32_MAX,
				   part->loading.size);
		size_t later = next;

		while (later < count && symbols[later].name == UINT32_MAX)
			later++;
		if (is_module && later == count)
			end = MIN(end, roundup(symbol.extent.start + UINT64_C(1), SMALLEST_PAGE));
		symbol.extent.size = end - symbol.extent.start;
		symbols[kept++] = symbol;
	}
	table->size = kept * sizeof(*symbols);
}

static void part_deinit(struct part *part)
{
	draft_deinit(&part->draft);
	tables_deinit(&part->tables);
}

static void reader_deinit(struct reader *reader)
{
	HASHMAP_FOREACH(struct part, part, &reader->modules)
		part_deinit(part);
	hashmap_deinit(&reader->modules);
}

/* False without a build id. A module's layout depends on the kernel that loads it. */
static bool cache_key(const struct kernel *kernel, const struct part *part,
		      struct file_identity *ret)
{
	const char *id = part->draft.header.build_id;
	bool is_module = part->loading.name[0] != '\0';
	const char *image = is_module ? binary_info(kernel->image.binary)->build_id : id;

	*ret = (struct file_identity){
		.inode = XXH3_64bits(image, strlen(image)),
		.size = is_module ? part->loading.size : 0,
		.fingerprint = XXH3_64bits(id, strlen(id)),
	};
	return kernel->cache && id[0] != '\0' && image[0] != '\0';
}

/* Reads the build id, and returns whether the cache has the rest. */
static bool begin_part(const struct kernel *kernel, struct part *part)
{
	AUTO_FREE char *notes = NULL;
	char path[PATH_MAX] = "sys/kernel/notes";
	struct file_identity key;
	size_t size;

	if (part->loading.name[0] != '\0')
		snprintf(path, sizeof(path), "sys/module/%s/notes/.note.gnu.build-id",
			 part->loading.name);
	if (file_read(kernel->root, path, MIB, &notes, &size) == 0)
		draft_read_build_id(&part->draft, notes, size, 4);
	return cache_key(kernel, part, &key) && cache_find(kernel->cache, &key, &part->tables);
}

static int make_tables(const struct kernel *kernel, struct part *part)
{
	struct file_identity key;

	if (part->draft.tables[TABLE_NAMES].failed)
		return -ENOMEM;
	part->draft.header.is_64_bit = part->loading.base > UINT32_MAX;
	size_symbols(part, part->loading.name[0] != '\0');

	int r = draft_finish(&part->draft, &part->tables);

	/* Without functions, the kernel may have been hiding them. */
	if (r == 0 && part->draft.tables[TABLE_FUNCTIONS].size > 0 && cache_key(kernel, part, &key))
		cache_store(kernel->cache, &key, &part->tables);
	return r;
}

static int make_region(struct part *part, struct region *ret)
{
	const char *name = part->loading.name[0] != '\0' ? part->loading.name : "kernel";
	char path[MODULE_NAME_SIZE + 2];
	size_t count;
	const struct table_symbol *symbols =
		tables_get(&part->tables, TABLE_FUNCTIONS, sizeof(*symbols), &count);
	struct region region = {
		.loading = part->loading,
		.size = count > 0 ? extent_end(symbols[count - 1].extent) : 0,
	};

	snprintf(path, sizeof(path), "[%s]", name);
	region.binary = binary_new(path, &part->tables);
	if (!region.binary)
		return -ENOMEM;
	*ret = region;
	return 0;
}

/* ---- Modules ---- */

static int compare_regions(const void *left, const void *right)
{
	const struct region *a = left, *b = right;

	return COMPARE(a->loading.base, b->loading.base);
}

static int compare_address(const void *key, const void *item)
{
	const struct region *region = item;
	uint64_t address = *(const uint64_t *)key, base = region->loading.base;

	return address < base ? -1 : address - base >= MAX(region->size, 1);
}

static struct region *find_module(const struct kernel *kernel, uint64_t address)
{
	size_t count = kernel->modules.size / sizeof(struct region);

	return count == 0 ? NULL
			  : bsearch(&address, kernel->modules.data, count, sizeof(struct region),
				    compare_address);
}

static uint64_t module_inode(const struct kernel *kernel, const char *name)
{
	char path[PATH_MAX];
	struct stat status;

	snprintf(path, sizeof(path), "sys/module/%s/initstate", name);
	return fstatat(kernel->root, path, &status, 0) == 0 ? status.st_ino : 0;
}

/* "name size users dependencies state address" */
static bool parse_module(char *line, struct loading *ret)
{
	const char *name = strsep(&line, " "), *address = line ? strstr(line, " 0x") : NULL;

	if (!address || !strstr(line, " Live "))
		return false;
	*ret = (struct loading){ "", strtoull(address, NULL, 16), strtoull(line, NULL, 10), 0 };
	snprintf(ret->name, sizeof(ret->name), "%s", name);
	return ret->base != 0;
}

/* Adds new modules to `fresh`. Those that seem unchanged are checked when a sample is in them. */
static void list_modules(struct kernel *kernel, struct hashmap *fresh, struct buffer *kept)
{
	AUTO_FREE char *text = NULL;
	struct loading loading;

	if (file_read(kernel->root, "proc/modules", MODULES_SIZE_MAX, &text, NULL) < 0)
		return;
	for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
		if (!parse_module(line, &loading))
			continue;

		struct region *known = find_module(kernel, loading.base);
		struct part *part;

		if (known && known->binary &&
		    memcmp(&known->loading, &loading, offsetof(struct loading, inode)) == 0) {
			buffer_append(kept, known, sizeof(*known));
			known->binary = NULL;
		} else if ((part = hashmap_ensure(fresh, loading.name, NULL))) {
			part->loading = loading;
			part->loading.inode = module_inode(kernel, loading.name);
		}
	}
}

static void retire(struct kernel *kernel, struct region *region)
{
	if (region->binary)
		buffer_append(&kernel->retired, region, sizeof(*region));
	region->binary = NULL;
}

static void add_module(struct part *part, uint64_t since, struct buffer *modules)
{
	struct region region;

	if (make_region(part, &region) < 0)
		return;
	region.since = region.until = since;
	buffer_append(modules, &region, sizeof(region));
}

/* What cannot be read is left out, and has no names. */
static void update_modules(struct kernel *kernel, bool is_first)
{
	CLEANUP(reader_deinit)
	struct reader reader = {
		.modules = hashmap_make(MODULE_NAME_SIZE, sizeof(struct part), UINT16_MAX),
	};
	struct region *old = (void *)kernel->modules.data;
	struct buffer modules = { 0 };
	bool all_cached = true;

	list_modules(kernel, &reader.modules, &modules);
	kernel->listed = monotonic_nsec();
	HASHMAP_FOREACH(struct part, part, &reader.modules)
		all_cached &= begin_part(kernel, part);

	bool is_read = !all_cached && kallsyms_read(kernel->root, take_symbol, &reader) == 0;

	HASHMAP_FOREACH(struct part, part, &reader.modules)
		if (part->loading.inode == module_inode(kernel, part->loading.name) &&
		    (part->tables.header || (is_read && make_tables(kernel, part) == 0)))
			add_module(part, is_first ? 0 : kernel->listed, &modules);
	for (size_t i = 0; i < kernel->modules.size / sizeof(*old); i++)
		retire(kernel, &old[i]);
	buffer_deinit(&kernel->modules);
	if (modules.size > 0)
		qsort(modules.data, modules.size / sizeof(*old), sizeof(*old), compare_regions);
	kernel->modules = modules;
}

/* Samples trail the clock, so one look serves a whole round of them. */
static const struct region *module_at(struct kernel *kernel, uint64_t address, uint64_t time)
{
	struct region *module = find_module(kernel, address);

	if (module && time <= module->until)
		return module;

	uint64_t now = monotonic_nsec();

	if (!module) {
		if (time < kernel->listed + RELIST_NSEC)
			return NULL;
	} else if (module->loading.inode != module_inode(kernel, module->loading.name)) {
		retire(kernel, module);
	} else if (module->loading.inode != 0) {
		module->until = now;
		return module;
	}
	update_modules(kernel, false);
	module = find_module(kernel, address);
	if (module)
		module->until = MAX(module->until, now);
	return module;
}

/* ---- The image ---- */

static bool take_base(void *userdata, const struct kallsym *symbol)
{
	if (!streq(symbol->name, "_text"))
		return !streq(symbol->name, "_etext");
	*(uint64_t *)userdata = symbol->address;
	return false;
}

static int read_image(const struct kernel *kernel, struct part *image, struct error *err)
{
	struct reader reader = { .image = image };

	/* Since _text is among the first lines, the kernel prints few. */
	if (begin_part(kernel, image) &&
	    kallsyms_read(kernel->root, take_base, &image->loading.base) == 0 &&
	    image->loading.base != 0)
		return 0;
	tables_deinit(&image->tables);

	int r = kallsyms_read(kernel->root, take_symbol, &reader);

	if (r < 0)
		return error_set(err, r, "Cannot read /proc/kallsyms: %s", strerror(-r));
	if (reader.saw_symbol && image->loading.base == 0)
		return error_set(
			err, -EPERM,
			"/proc/kallsyms hides the kernel's addresses: naming kernel functions needs CAP_SYSLOG, and the sysctl kernel.kptr_restrict below 2");
	if (image->loading.size == 0 || image->loading.size > UINT32_MAX)
		return error_set(err, -EBADMSG, "/proc/kallsyms does not list _stext and _etext");
	return make_tables(kernel, image) < 0 ? error_oom(err) : 0;
}

static void find_roles(struct kernel *kernel, const struct tables *tables)
{
	size_t count, size;
	const struct table_symbol *symbols =
		tables_get(tables, TABLE_FUNCTIONS, sizeof(*symbols), &count);
	const char *names = tables_get(tables, TABLE_NAMES, 1, &size);

	for (size_t i = 0; i < count; i++) {
		struct role_range range = { symbols[i].extent, role_of(names + symbols[i].name) };

		if (range.role != KERNEL_OTHER)
			buffer_append(&kernel->roles, &range, sizeof(range));
	}
	tables_rest(tables);
}

int kernel_load(const char *root, struct cache *cache, struct kernel **ret, struct error *err)
{
	CLEANUP(kernel_freep) struct kernel *kernel = calloc(1, sizeof(*kernel));
	CLEANUP(part_deinit) struct part image = { 0 };

	if (!kernel)
		return error_oom(err);
	kernel->cache = cache;
	kernel->root = open(root, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (kernel->root < 0)
		return error_set(err, negative_errno(), "Cannot open %s: %m", root);

	int r = read_image(kernel, &image, err);

	if (r < 0)
		return r;
	find_roles(kernel, &image.tables);
	if (kernel->roles.failed || make_region(&image, &kernel->image) < 0)
		return error_oom(err);
	update_modules(kernel, true);
	*ret = TAKE_PTR(kernel);
	return 0;
}

static void drop_regions(struct buffer *regions)
{
	for (size_t i = 0; i < regions->size / sizeof(struct region); i++)
		binary_unref(((struct region *)regions->data)[i].binary);
	buffer_deinit(regions);
}

void kernel_rest(struct kernel *kernel)
{
	drop_regions(&kernel->retired);
	binary_rest(kernel->image.binary);
}

void kernel_free(struct kernel *kernel)
{
	if (!kernel)
		return;
	drop_regions(&kernel->modules);
	drop_regions(&kernel->retired);
	binary_unref(kernel->image.binary);
	buffer_deinit(&kernel->roles);
	closep(&kernel->root);
	free(kernel);
}

struct binary *kernel_image(const struct kernel *kernel)
{
	return kernel->image.binary;
}

uint64_t kernel_base(const struct kernel *kernel)
{
	return kernel->image.loading.base;
}

uint64_t kernel_size(const struct kernel *kernel)
{
	return MAX(kernel->image.size, 1);
}

struct binary *kernel_locate(struct kernel *kernel, uint64_t address, uint64_t time,
			     uint64_t *ret_relative)
{
	const struct region *region = &kernel->image;

	if (compare_address(&address, region) != 0)
		region = module_at(kernel, address, time);
	if (!region || time < region->since)
		return NULL;
	*ret_relative = address - region->loading.base;
	return region->binary;
}

enum kernel_role kernel_role(const struct kernel *kernel, uint64_t address)
{
	const struct role_range *ranges = (const void *)kernel->roles.data;
	uint64_t relative = address - kernel_base(kernel);
	size_t rank = extents_rank(ranges, kernel->roles.size / sizeof(*ranges), sizeof(*ranges),
				   relative);

	return rank > 0 && extent_holds(ranges[rank - 1].extent, relative) ? ranges[rank - 1].role
									   : KERNEL_OTHER;
}
