-- Reads INFO: a text that changes whenever the server's role, history or number of replicas does,
-- then the id of that history and that number.
local function read_term(info)
  local role, history = string.match(info, '\nrole:(%a+).-\nmaster_replid:(%x+)')
  local _, online = string.gsub(info, 'state=online', '')
  return role .. ' ' .. history .. ' ' .. online, history, online
end
