/* `cache.list`, `cache.clear` and `cache.explain`. */
#include "server/kernels_private.h"

#include "cache/catalog.h"
#include "cache/explain.h"

#include <stdlib.h>

#define DEFAULT_LIST_LIMIT 100

struct report {
    struct kernels *kernels;
    kernels_answer *answer;
    void *context;
    struct kernel **resident;
    struct bytes result;
    struct error error;

    uint64_t limit;
    struct arena arena;
    const char *const *prefixes;
    struct bytes removed_keys;
    struct wanted wanted;
};

static struct report *new_report(struct kernels *kernels, kernels_answer *answer, void *context) {
    struct report *report = xcalloc(1, sizeof *report);
    *report = (struct report){.kernels = kernels, .answer = answer, .context = context};
    kernels_hold(kernels);
    return report;
}

static void end_report(void *context) {
    struct report *report = context;
    bool failed = report->error.kind != KJIT_OK;
    report->answer(report->context, failed ? NULL : &report->result,
                   failed ? &report->error : NULL);
    if (report->resident)
        resident_release_snapshot(report->resident);
    kernels_let_go(report->kernels);
    error_clear(&report->error);
    bytes_free(&report->result);
    bytes_free(&report->removed_keys);
    arena_free(&report->arena);
    free(report);
}

static void visit(struct report *report, disk_work *work, background_step *done) {
    report->resident = resident_snapshot(&report->kernels->resident);
    disk_visit(report->kernels->disk, work, done, report);
}

static bool check_params(const cJSON *params, const char *key, struct error *error) {
    return !params || json_check_keys(params, (const char *const[]){key, NULL}, error);
}

static void list(void *context, int folder, struct uses *unsaved) {
    struct report *report = context;
    catalog_list(folder, unsaved, report->resident, report->limit, &report->result);
}

void kernels_list(struct kernels *kernels, const cJSON *params, kernels_answer *answer,
                  void *context) {
    struct report *report = new_report(kernels, answer, context);
    report->limit = DEFAULT_LIST_LIMIT;
    if (!check_params(params, "limit", &report->error) ||
        !json_get_u64(params, "limit", 0, UINT32_MAX, &report->limit, &report->error)) {
        end_report(report);
        return;
    }
    kernels_save_uses(kernels);
    visit(report, list, end_report);
}

static void clear(void *context, int folder, struct uses *unsaved) {
    struct report *report = context;
    catalog_clear(folder, unsaved, report->resident, report->prefixes, &report->removed_keys,
                  &report->result, &report->error);
}

static void on_cleared(void *context) {
    struct report *report = context;
    const struct digest *keys = (const struct digest *)report->removed_keys.data;
    for (size_t i = 0; i < report->removed_keys.size / sizeof *keys; i++)
        resident_remove(&report->kernels->resident, &keys[i]);
    disk_sweep(report->kernels->disk, end_report, report);
}

void kernels_clear(struct kernels *kernels, const cJSON *params, kernels_answer *answer,
                   void *context) {
    struct report *report = new_report(kernels, answer, context);
    if (!check_params(params, "kernels", &report->error) ||
        !json_get_strings(params, "kernels", &report->arena, &report->prefixes, &report->error)) {
        end_report(report);
        return;
    }
    kernels_save_uses(kernels);
    visit(report, clear, on_cleared);
}

static void explain(void *context, int folder, struct uses *unsaved) {
    (void)unsaved;
    struct report *report = context;
    explain_miss(folder, report->resident, &report->wanted, &report->result);
}

static void on_peeked(void *context, struct kernel *kernel, enum cache_tier tier,
                      const struct error *error) {
    struct report *report = context;
    if (!kernel && error->kind == KJIT_NOT_FOUND) {
        report->wanted.compiler = report->kernels->compiler->fingerprint;
        visit(report, explain, end_report);
        return;
    }
    if (kernel)
        bytes_printf(&report->result, "{\"cache\":\"%s\",\"kernel\":\"%s\"}", cache_tier_name(tier),
                     kernel->key_hex);
    else
        error_copy(&report->error, error);
    kernel_release(kernel);
    end_report(report);
}

void kernels_explain(struct kernels *kernels, const struct spec *spec, const struct target *target,
                     kernels_answer *answer, void *context) {
    struct report *report = new_report(kernels, answer, context);
    report->wanted = (struct wanted){.spec = spec, .target = *target};
    kernels_peek(kernels,
                 &(struct kernel_fetch){
                     .spec = spec, .target = *target, .done = on_peeked, .context = report});
}
