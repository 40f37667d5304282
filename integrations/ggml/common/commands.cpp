#include "common/commands.hpp"

namespace ggml_gxcl {

namespace {

struct CommandHeader {
    std::uint32_t opcode;
    std::uint32_t payload_size;
};

// Reads the fields of the command with this opcode. It tries each alternative of Command in turn, from `index` on.
template <std::size_t index = 0> Command read_fields(ByteReader &batch, std::uint32_t opcode) {
    if constexpr (index == std::variant_size_v<Command>) {
        throw_error("there is no command with opcode ", opcode);
    } else {
        using Fields = std::variant_alternative_t<index, Command>;
        if (opcode != index) {
            return read_fields<index + 1>(batch, opcode);
        }
        if constexpr (std::is_empty_v<Fields>) {
            return Fields{};
        } else {
            return batch.read_value<Fields>();
        }
    }
}

} // namespace

void append_command(Bytes &batch, const Command &command, std::size_t payload_size) {
    require(payload_size <= max_message_bytes / 2, "a graph's description takes ", in_mib(payload_size),
            ", and the limit is ", in_mib(max_message_bytes / 2));
    const CommandHeader header{static_cast<std::uint32_t>(command.index()), static_cast<std::uint32_t>(payload_size)};
    append_value(batch, header);
    const auto append_fields = [&](const auto &fields) {
        if constexpr (!std::is_empty_v<std::decay_t<decltype(fields)>>) {
            append_value(batch, fields);
        }
    };
    std::visit(append_fields, command);
}

CommandAndPayload read_command(ByteReader &batch) {
    const auto header = batch.read_value<CommandHeader>();
    const Command command = read_fields(batch, header.opcode);
    return {command, batch.read_bytes(header.payload_size)};
}

} // namespace ggml_gxcl
