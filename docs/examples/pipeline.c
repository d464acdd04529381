/* Denoises grey video, lifts its detail at four scales and stretches its contrast: 24 kernels a
 * frame, sent as one prepared job.
 *
 *   ffmpeg -i in.mp4 -f rawvideo -pix_fmt gray - | ./pipeline 1920 1080 |
 *       ffplay -f rawvideo -pixel_format gray -video_size 1920x1080 -
 */
#include <kjit.h>
#include <stdio.h>
#include <stdlib.h>

#define LEVELS 4
#define DETAIL_GAIN 1.5
#define NEW_FRAME_WEIGHT 0.75

static const char source[] =
    "#define EACH_PIXEL int x = blockIdx.x * blockDim.x + threadIdx.x, "
    "    y = blockIdx.y * blockDim.y + threadIdx.y, i = y * w + x; if (x < w && y < h)\n"
    "typedef unsigned char u8;\n"
    "__global__ void denoise(int w, int h, const u8* frame, float* past, float* to, float k) {\n"
    "    EACH_PIXEL to[i] = past[i] += k * (frame[i] - past[i]);\n"
    "}\n"
    "__global__ void shrink(int w, int h, const float* from, float* to, int from_w) {\n"
    "    EACH_PIXEL to[i] = from[2 * y * from_w + 2 * x];\n"
    "}\n"
    "__global__ void enlarge(int w, int h, const float* from, float* to, int from_w) {\n"
    "    EACH_PIXEL to[i] = from[y / 2 * from_w + x / 2];\n"
    "}\n"
    "__global__ void lift(int w, int h, float* image, const float* soft, const float* base,\n"
    "                     float gain) {\n"
    "    EACH_PIXEL image[i] = base[i] + gain * (image[i] - soft[i]);\n"
    "}\n"
    "__global__ void stretch(int w, int h, const float* from, const float* low,\n"
    "                        const float* high, u8* frame) {\n"
    "    EACH_PIXEL frame[i] = (from[i] - *low) * 255 / fmaxf(*high - *low, 1) + 0.5f;\n"
    "}\n";

typedef char handle[KJIT_HANDLE_SIZE];

struct level {
    int width, height;
    handle image, soft, rough, base;
};

static void check(kjit_client *client, bool ok) {
    if (ok)
        return;
    const kjit_error *error = kjit_last_error(client);
    fprintf(stderr, "pipeline: %s\n%s", error->message, error->log);
    exit(1);
}

static void create(kjit_client *client, const float *data, int rows, int columns, handle buffer) {
    kjit_array contents = kjit_matrix(KJIT_F32, data, rows, columns);
    check(client, kjit_buffer_create(client, contents, NULL, buffer) == KJIT_OK);
}

/* A step with a thread for each of a level's pixels. Its own arguments start at position 2. */
static kjit_job *add_kernel(kjit_client *client, kjit_job *job, const char *entry,
                            const struct level *level) {
    kjit_job *step = kjit_job_append(job, kjit_job_source(client, NULL, entry));
    kjit_job_dims(step, "threads", level->width, level->height, 1);
    kjit_job_dims(step, "block", 32, 8, 1);
    kjit_set_int(kjit_arg_at(step, 0), level->width);
    kjit_set_int(kjit_arg_at(step, 1), level->height);
    return step;
}

static void add_resize(kjit_client *client, kjit_job *job, const char *entry,
                       const struct level *from, const char *input, const struct level *to,
                       const char *output) {
    kjit_job *step = add_kernel(client, job, entry, to);
    kjit_set_buffer(kjit_arg_at(step, 2), input);
    kjit_set_buffer(kjit_arg_at(step, 3), output);
    kjit_set_int(kjit_arg_at(step, 4), from->width);
}

static void add_blur(kjit_client *client, kjit_job *job, const char *filter, const char *input,
                     const char *output) {
    kjit_job *step = kjit_job_append(job, kjit_job_template(client, "conv2d"));
    kjit_set_buffer(kjit_arg(step, "x"), input);
    kjit_set_buffer(kjit_arg(step, "filter"), filter);
    kjit_set_text(kjit_arg(step, "border"), "clamp");
    kjit_set_buffer(kjit_arg(step, "y"), output);
}

/* Splits the first level's image into scales, and puts it together again with more detail. */
static void add_pyramid(kjit_client *client, kjit_job *job, const struct level *levels) {
    float taps[5] = {1, 4, 6, 4, 1}, weights[25];
    for (int i = 0; i < 25; i++)
        weights[i] = taps[i / 5] * taps[i % 5] / 256;
    handle filter;
    create(client, weights, 5, 5, filter);
    for (const struct level *level = levels; level < levels + LEVELS; level++) {
        add_blur(client, job, filter, level->image, level->soft);
        add_resize(client, job, "shrink", level, level->soft, level + 1, level[1].image);
    }
    for (int i = LEVELS - 1; i >= 0; i--) {
        const struct level *level = &levels[i];
        add_resize(client, job, "enlarge", level + 1, level[1].image, level, level->rough);
        add_blur(client, job, filter, level->rough, level->base);
        kjit_job *step = add_kernel(client, job, "lift", level);
        kjit_set_buffer(kjit_arg_at(step, 2), level->image);
        kjit_set_buffer(kjit_arg_at(step, 3), level->soft);
        kjit_set_buffer(kjit_arg_at(step, 4), level->base);
        kjit_set_float(kjit_arg_at(step, 5), DETAIL_GAIN);
    }
}

static void add_stretch(kjit_client *client, kjit_job *job, const struct level *level,
                        kjit_array frame) {
    handle bounds[2];
    for (int i = 0; i < 2; i++) {
        create(client, NULL, 1, 1, bounds[i]);
        kjit_job *step = kjit_job_append(job, kjit_job_template(client, "reduce"));
        kjit_set_buffer(kjit_arg(step, "x"), level->image);
        kjit_set_text(kjit_arg(step, "op"), i ? "max" : "min");
        kjit_set_buffer(kjit_arg(step, "result"), bounds[i]);
    }
    kjit_job *step = add_kernel(client, job, "stretch", level);
    kjit_set_buffer(kjit_arg_at(step, 2), level->image);
    kjit_set_buffer(kjit_arg_at(step, 3), bounds[0]);
    kjit_set_buffer(kjit_arg_at(step, 4), bounds[1]);
    kjit_set_output(kjit_arg_at(step, 5), frame);
}

static void create_levels(kjit_client *client, int width, int height, struct level *levels) {
    for (struct level *level = levels; level <= levels + LEVELS; level++) {
        level->width = width;
        level->height = height;
        create(client, NULL, height, width, level->image);
        create(client, NULL, height, width, level->soft);
        create(client, NULL, height, width, level->rough);
        create(client, NULL, height, width, level->base);
        width = (width + 1) / 2;
        height = (height + 1) / 2;
    }
}

int main(int argc, char **argv) {
    long width = argc == 3 ? strtol(argv[1], NULL, 10) : 0;
    long height = argc == 3 ? strtol(argv[2], NULL, 10) : 0;
    if (width < 1 || height < 1 || width > 32768 || height > 32768) {
        fprintf(stderr, "usage: pipeline WIDTH HEIGHT <frames >frames, each from 1 to 32768\n");
        return 2;
    }
    kjit_client *client;
    kjit_status status = kjit_connect(NULL, &client);
    check(client, status == KJIT_OK);
    size_t size = (size_t)(width * height), got;
    unsigned char *frames = kjit_host_alloc(client, 2 * size); /* one in, one out */
    check(client, frames);
    struct level levels[LEVELS + 1];
    handle past;
    create_levels(client, (int)width, (int)height, levels);
    create(client, NULL, (int)height, (int)width, past);

    kjit_job *job = kjit_job_source(client, source, NULL);
    kjit_job *denoise = add_kernel(client, job, "denoise", levels);
    kjit_set_input(kjit_arg_at(denoise, 2), kjit_vector(KJIT_U8, frames, size));
    kjit_set_buffer(kjit_arg_at(denoise, 3), past);
    kjit_set_buffer(kjit_arg_at(denoise, 4), levels->image);
    kjit_value *weight = kjit_arg_at(denoise, 5);
    kjit_set_float(weight, 1); /* the first frame has no past */
    add_pyramid(client, job, levels);
    add_stretch(client, job, levels, kjit_vector(KJIT_U8, frames + size, size));
    check(client, kjit_prepare(job) == KJIT_OK);

    while ((got = fread(frames, 1, size, stdin)) == size) {
        check(client, kjit_run(job, NULL) == KJIT_OK);
        if (fwrite(frames + size, 1, size, stdout) != size || fflush(stdout))
            break;
        kjit_set_float(weight, NEW_FRAME_WEIGHT);
    }
    kjit_job_free(job);
    kjit_host_free(frames);
    kjit_close(client);
    if (!got && !ferror(stdin))
        return 0;
    fprintf(stderr, "pipeline: a frame could not be %s whole\n", got == size ? "written" : "read");
    return 1;
}
